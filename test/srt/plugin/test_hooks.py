"""The plugin's own hooks: where they go in each release, and what happens when that has moved."""

import os
import shutil
import subprocess
import sys

import pytest
from sglang_guards.common import releases
from sglang_guards.patching.assessment import assess
from sglang_guards.plugin.features import FEATURES

TARGETS = [feature.edits[0].module for feature in FEATURES]
# Loads the plugin, imports the modules named, and has a child and a grandchild do that without loading it.
SCRIPT = """
import importlib, multiprocessing, sys

def work(depth):
    for name in sys.argv[1:]:
        importlib.import_module(name)
    print("sglang_guards.plugin" in sys.modules, flush=True)
    if depth:
        child = multiprocessing.get_context("spawn").Process(target=work, args=(depth - 1,))
        child.start()
        child.join()

if __name__ == "__main__":
    from sglang_guards import plugin
    plugin.load()
    work(2)
"""


def path_of(module):
    return module.removeprefix("sglang.").replace(".", "/") + ".py"


def test_every_release_has_the_targets(release):
    assert [each.state for each in assess(release.root, FEATURES)] == ["applied"] * 3


@pytest.fixture
def gutted(tmp_path):
    """A future SGLang, whose hooked modules are empty. Returns its folder and a way to run SCRIPT on it."""
    package = tmp_path / "sglang"
    kept = ["__init__.py", "srt/runtime_context.py", "srt/environ.py", "srt/plugins/__init__.py"]
    for path in [*kept, *map(path_of, TARGETS)]:
        (package / path).parent.mkdir(parents=True, exist_ok=True)
        (package / path).touch()
    shutil.copy(releases.locate("1.0.1") / "sglang/_version.py", package)
    (tmp_path / "main.py").write_text(SCRIPT)

    def run(*modules, **settings):
        env = {name: value for name, value in os.environ.items() if "SGLANG_" not in name} | settings
        command = [sys.executable, tmp_path / "main.py", "sglang.srt.plugins", *modules]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        return done.stdout.split(), [line for line in done.stderr.splitlines() if "not as expected" in line]

    return package, run


def test_a_moved_target_or_module_gets_one_warning(gutted):
    package, run = gutted
    (package / path_of(TARGETS[0])).unlink()
    loaded, warnings = run(*TARGETS[1:])
    assert loaded == ["True"] * 3
    for module, warning in zip(TARGETS, warnings, strict=True):
        assert module in warning and "is gone" in warning


def test_with_all_patches_off_nothing_is_hooked(gutted):
    _, run = gutted
    assert run(*TARGETS, SGLANG_GUARDS_DISABLE="all") == (["True", "False", "False"], [])
