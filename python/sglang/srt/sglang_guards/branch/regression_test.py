"""Turns a probe into a test file that SGLang's CI collects."""

import ast
import re
import textwrap
from collections.abc import Sequence
from pathlib import PurePosixPath

from ..patching.patch import Patch
from . import assertions, code_text

_REGISTER = "from sglang.test.ci.ci_register import register_cuda_ci"
_TARGET = re.compile(r"[\w.]+:[\w.]+")


def path(patch: Patch) -> PurePosixPath:
    """Under `test/registered/`, which mirrors SGLang's source."""
    folder = PurePosixPath(patch.edits[0].path).parent
    if not folder.is_relative_to("kernels/ops"):
        folder = PurePosixPath("unit", *folder.parts[1:])
    return "test/registered" / folder / f"test_{patch.folder}.py"


def text(probe_text: str, file: PurePosixPath, targets: Sequence[str], registers: bool) -> str:
    """The probe's module, less what these targets do not need, with a test case at its end."""
    source = _without_unused(_without_other_samples(probe_text, targets))
    tree, lines = ast.parse(source), source.split("\n")
    probe = next(node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "probe")
    subject = file.stem.removeprefix("test_")

    if probe.args.vararg and probe.args.vararg.arg in _names(probe):
        tests = [
            f'def test_{name}(self):\n    _check("{target}")' for name, target in _named(targets).items()
        ]
        lines[probe.lineno - 1] = lines[probe.lineno - 1].replace("def probe(", "def _check(")
    else:
        # A probe that is one scenario is the test itself.
        method = "\n".join([f"def test_{subject}(self):", *lines[probe.lineno : probe.end_lineno]])
        tests = [assertions.as_methods(method)]
        lines[code_text.rows(probe, lines)] = [""] * len(lines[code_text.rows(probe, lines)])

    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    head = ["import unittest", "import torch"]
    if registers:
        stage = "base-b-kernel-unit" if "kernels" in file.parts else "base-b"
        head += [
            _REGISTER,
            "",
            f'register_cuda_ci(est_time=60, stage="{stage}", runner_config="1-gpu-large")',
        ]
    lines.insert((imports or tree.body[:1])[-1].end_lineno or 0, "\n".join(head))
    return "\n".join(
        [
            *lines,
            '@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")',
            f"class Test{subject.title().replace('_', '')}(unittest.TestCase):",
            textwrap.indent("\n\n".join(tests), "    "),
            'if __name__ == "__main__":',
            "    unittest.main()",
        ]
    )


def _named(targets: Sequence[str]) -> dict[str, str]:
    """Each target by its function's name, with its package's in front if that one is taken."""
    named: dict[str, str] = {}
    for target in targets:
        module, _, function = target.partition(":")
        name = function.replace(".", "_").strip("_").lower()
        parts = module.split(".")[:-1]
        while name in named:
            name = f"{parts.pop()}_{name}"
        named[name] = target
    return named


def _without_other_samples(source: str, targets: Sequence[str]) -> str:
    """Drops the rows for other functions from a table that is keyed by `module:function`."""
    lines = source.split("\n")
    unwanted: set[int] = set()
    for table in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Dict)):
        for key, value in zip(table.keys, table.values, strict=True):
            if not (isinstance(key, ast.Constant) and isinstance(key.value, str)):
                continue
            is_row = _TARGET.fullmatch(key.value) and not lines[key.lineno - 1][: key.col_offset].strip()
            if is_row and not any(f".{target}".endswith(f".{key.value}") for target in targets):
                unwanted.update(range(key.lineno - 1, value.end_lineno or 0))
    return "\n".join(line for row, line in enumerate(lines) if row not in unwanted)


def _without_unused(source: str) -> str:
    """Drops the functions, classes and constants that `probe` does not reach."""
    needed, unused = {"probe"}, ast.parse(source).body
    while reached := [node for node in unused if not _defines(node) or _defines(node) & needed]:
        needed.update(*map(_names, reached))
        unused = [node for node in unused if node not in reached]
    return code_text.without(source, unused)


def _defines(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Assign) and all(isinstance(each, ast.Name | ast.Tuple) for each in node.targets):
        return set().union(*map(_names, node.targets))
    return set()


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
