"""Turns probes into a test file that SGLang's CI collects."""

import ast
import re
import textwrap
from collections.abc import Sequence
from pathlib import PurePosixPath

from ..patching.patch import Patch
from . import cases, code_text, probe_source

# Importing SGLang is nearly all of a CPU test's time. A GPU's goes on compiling kernels, and is a guess.
_ON_CPU = 'register_cpu_ci(est_time=15, suite="base-a-test-cpu")'
_ON_GPU = 'register_cuda_ci(est_time=60, stage="{stage}", runner_config="1-gpu-large")'


def path(patch: Patch) -> PurePosixPath:
    """Under `test/registered/`, which mirrors SGLang's source."""
    folder = PurePosixPath(patch.edits[0].path).parent
    if not folder.is_relative_to("kernels/ops"):
        folder = PurePosixPath("unit", *folder.parts[1:])
    return "test/registered" / folder / f"test_{patch.folder}.py"


def needs_gpu(code: str) -> bool:
    return re.search(r"""["']cuda["']|\.cuda\b""", code) is not None


def names(test: str) -> list[str]:
    """Of a file's tests, each as `Class.method`."""
    return [
        f"{case.name}.{method.name}"
        for case in ast.parse(test).body
        if isinstance(case, ast.ClassDef) and case.name.startswith("Test")
        for method in case.body
        if isinstance(method, ast.FunctionDef) and method.name.startswith("test")
    ]


def text(
    patch: Patch, probed: Sequence[tuple[Patch, Sequence[str]]], file: PurePosixPath, has_ci: bool
) -> str:
    """`probed` has the patches whose probes are taken, each with its targets."""
    subject = file.stem.removeprefix("test_")
    tests = [
        method
        for each, targets in probed
        for method in cases.methods(probe_source.own(each), targets, subject)
    ]
    used = set().union(*(code_text.names(ast.parse(test)) for test in tests))
    helpers = _without_unused(probe_source.standalone([each for each, _ in probed]), used)
    on_gpu = needs_gpu("\n".join([helpers, *tests]))

    head, marks = ["import os", "import unittest", "from unittest import mock", "import torch"], []
    if has_ci:
        stage = "base-b-kernel-unit" if "kernels" in file.parts else "base-b"
        register = _ON_GPU.format(stage=stage) if on_gpu else _ON_CPU
        head += [
            f"from sglang.test.ci.ci_register import {register.partition('(')[0]}",
            "from sglang.test.test_utils import CustomTestCase, maybe_stub_sgl_kernel",
            f"\n{register}",
        ]
        if not on_gpu and "sgl_kernel" in helpers:
            head.append("maybe_stub_sgl_kernel()")
    if on_gpu:
        marks.append('@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")')
    if patch.switch:
        marks.append(f'@mock.patch.dict(os.environ, {patch.switch}="1")')
    lines = helpers.split("\n")
    imports = [node for node in ast.parse(helpers).body if isinstance(node, ast.Import | ast.ImportFrom)]
    lines.insert(imports[-1].end_lineno or 0 if imports else 0, "\n".join(head))
    # SGLang asks a regression test to tell how its bug comes.
    promise = ast.get_docstring(ast.parse(probe_source.own(patch))) if len(probed) == 1 else patch.title
    base = "CustomTestCase" if has_ci else "unittest.TestCase"
    return "\n".join(
        [
            f'"""{(promise or "").removesuffix(".")}.\n\n{patch.cause}\n"""',
            *lines,
            *marks,
            f"class Test{subject.title().replace('_', '')}({base}):",
            textwrap.indent("\n\n".join(tests), "    "),
            'if __name__ == "__main__":',
            "    unittest.main()",
        ]
    )


def _without_unused(source: str, needed: set[str]) -> str:
    """Drops the functions, classes and constants that these names do not reach."""
    unused = ast.parse(source).body
    while reached := [node for node in unused if not _defines(node) or _defines(node) & needed]:
        needed = needed.union(*map(code_text.names, reached))
        unused = [node for node in unused if node not in reached]
    return code_text.without(source, unused)


def _defines(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Assign) and all(isinstance(each, ast.Name | ast.Tuple) for each in node.targets):
        return set().union(*map(code_text.names, node.targets))
    return set()
