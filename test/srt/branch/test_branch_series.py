"""The commits that each real release gets."""

import ast
import copy
import difflib
import re
import runpy
import subprocess
import sys

import isort
from sglang_guards.branch import homes, support_code, trials
from sglang_guards.branch.checkout import Checkout
from sglang_guards.patches import PATCHES
from sglang_guards.patching import pattern, source, tree
from sglang_guards.patching.assessment import assess
from sglang_guards.patching.edit import inserted_text
from sglang_guards.patching.patch import PatchState
from sglang_guards.status import command as status

# SGLang's pre-commit hooks, with their settings.
HOOKS = (
    "ruff check --isolated --no-cache --select=F401,F821,F823,UP037",
    "ruff format --isolated --no-cache --check",
)


def isort_would_change(text):
    """A release may have a few such lines of its own, from another version of isort."""
    tidy = isort.code(text, profile="black", known_first_party=["sglang"])
    return [line for line in difflib.unified_diff(text.split("\n"), tidy.split("\n")) if line[0] in "+-"]


def assert_plugins_code(checkout, judged, assessments):
    written = source.find(checkout.module(judged.edit.path).read_text("utf-8"), judged.target.name)
    if judged.edit.decorates:
        decorator = judged.edit.code
        assert ast.dump(written.node) == ast.dump(judged.target.node)
        assert written.module_text.split("\n")[written.node.lineno - 2].strip() == f"@{decorator.__name__}"
        home = homes.of(decorator.__module__.removeprefix("sglang_guards."))
        assert f"from {home} import {decorator.__name__}" in written.module_text
    else:
        compiled = judged.target.node
        for edit, state, _, target, _ in (other for each in assessments for other in each.edits):
            if state is PatchState.APPLIED and (edit.path, target.name) == (
                judged.edit.path,
                judged.target.name,
            ):
                compiled = tree.edited(compiled, edit.at, inserted_text(edit))
        assert without_imports(written.node) == without_imports(compiled)


def without_imports(node):
    """A function's code, less its imports, which are spelled for SGLang, and with its features on."""
    node = copy.deepcopy(node)
    switches = tuple(f"if envs.{patch.switch}.get():" for patch in PATCHES if patch.switch)
    blocks = (each.body if ast.unparse(each).startswith(switches) else [each] for each in node.body)
    node.body = [each for block in blocks for each in block]
    for holder in ast.walk(node):
        for block in ("body", "orelse"):
            if isinstance(getattr(holder, block, None), list):
                setattr(holder, block, pattern.without_imports(getattr(holder, block)))
    return ast.dump(node)


def assert_imports_are_met(checkout, release, path):
    """Each module of SGLang's that the file imports from is in the release or on the branch."""
    for node in ast.walk(ast.parse((checkout.path / path).read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("sglang.srt"):
            places = [
                root / node.module.replace(".", "/") for root in (checkout.path / "python", release.root)
            ]
            assert any(home.is_dir() or home.with_suffix(".py").is_file() for home in places), node.module


def test_the_series(release, checkout_of, branch, tmp_path):
    checkout = checkout_of(release.version)
    said = branch(checkout.path, "--out", tmp_path / "out")
    name = f"sglang-guards-{release.version}"
    assessments = assess(release.root, PATCHES)
    needed = [each for each in assessments if each.state is PatchState.APPLIED]
    for each in assessments:
        assert f"{each.patch.name} {each.state}" in " ".join(said.split())

    checkout.git("switch", "--quiet", "--create", "mailed")
    checkout.git("am", "--whitespace=error", *sorted((tmp_path / "out").glob("*.patch")))
    assert checkout.git("log", "--format=%T %B", "mailed") == checkout.git("log", "--format=%T %B", name)

    helpers = set()
    for commit, each in zip(checkout.commits(name), needed, strict=True):
        subject, _, body = checkout.git("log", "-1", "--format=%B", commit).partition("\n\n")
        assert len(subject) <= 72 and each.patch.reason in " ".join(body.split())
        edits = [judged for judged in each.edits if judged.state is PatchState.APPLIED]
        (test,) = [path for path in checkout.changed(commit) if path.startswith("test/registered/")]
        paths = {
            *support_code.files([judged.edit for judged in edits]),
            *(judged.edit.path for judged in edits),
        }
        paths |= {"srt/environ.py"} if each.patch.switch else set()
        # A helper that two patches share comes with the first.
        paths = {f"python/sglang/{path}" for path in paths} - helpers
        helpers |= {path for path in paths if not (release.root / path.removeprefix("python/")).exists()}
        assert set(checkout.changed(commit)) == {test, *paths}
        assert not re.search("sglang[-_]guards", checkout.git("show", commit))
        for judged in edits:
            assert_plugins_code(checkout, judged, assessments)
    # SGLang's own lines all stay, but for the statements in which an edit replaces something.
    replaced = {}
    for edit, state, _, target, _ in (judged for each in needed for judged in each.edits):
        if state is PatchState.APPLIED and edit.at and edit.at.how == "replace":
            node = tree.site(target.node, edit.at, ast.parse(inserted_text(edit)).body).statement[-1]
            rows = replaced.setdefault(f"python/sglang/{edit.path}", set())
            rows.update(range(node.lineno, node.end_lineno + 1))
    for line in checkout.git("diff", "--numstat", "main", name).splitlines():
        _, removed, path = line.split()
        assert int(removed) <= len(replaced.get(path, ())), path

    for path in checkout.git("diff", "--name-only", "--diff-filter=A", "main", name, "--", "python").split():
        assert not (release.root / path.removeprefix("python/")).exists()
        assert_imports_are_met(checkout, release, path)

    files = checkout.git("diff", "--name-only", "main", name).splitlines()
    for path in files:
        released = release.root / path.removeprefix("python/")
        before = isort_would_change(released.read_text("utf-8")) if released.exists() else []
        assert isort_would_change((checkout.path / path).read_text("utf-8")) == before, path
    for hook in HOOKS:
        command = [sys.executable, "-m", *hook.split(), *files]
        done = subprocess.run(command, cwd=checkout.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    # The release's own collector, which raises on a file that is not registered or that runs nothing.
    collect = runpy.run_path(str(checkout.module("test/ci/ci_register.py")))["collect_tests"]
    tests = [str(checkout.path / path) for path in files if path.startswith("test/")]
    assert [entry.filename for entry in collect(tests)] == tests

    # The plugin finds nothing to do there, and neither does a second run.
    left = {each.state for each in status.survey(checkout.path / "python")}
    assert left <= {PatchState.FIXED_UPSTREAM, PatchState.NOT_APPLICABLE}
    assert "Nothing is left to apply" in branch(checkout.path)


IMPORTS = """
import importlib, unittest
class TestModules(unittest.TestCase):
    def test_each_imports(self):
        for path in {paths}:
            name = path.removeprefix("python/").removesuffix(".py").replace("/", ".")
            assert importlib.import_module(name).__file__.endswith(path)
"""


def test_the_generated_tests_fail_on_the_release_and_pass_on_the_branch(checkout_of, branch, tmp_path):
    checkout = checkout_of("0.5.21", whole=True)
    branch(checkout.path, "--name", "guards")
    base, paths = (
        Checkout(checkout.path, tmp_path),
        checkout.git("diff", "--name-only", "main", "guards").split(),
    )
    files = {path: base.repository.read("guards", path) for path in paths}
    tests = {path: content for path, content in files.items() if path.startswith("test/")}
    modules = [path for path in paths if path.endswith(".py") and path not in tests]
    files["imports.py"] = IMPORTS.format(paths=modules).encode()
    before, after = trials.run(
        base, [trials.Attempt(tests, [*tests]), trials.Attempt(files, [*tests, "imports.py"])]
    )
    assert len(tests) >= 5 and after.keys() - before.keys() == {"TestModules.test_each_imports"}
    assert {name: each for name, each in after.items() if each.outcome != "passes"} == {}
    assert {name: each for name, each in before.items() if each.outcome != "fails"} == {}
