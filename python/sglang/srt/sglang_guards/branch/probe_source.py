"""A patch's probe as code that needs nothing of this package."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..patching.patch import Patch

_PATCHES = Path(__file__).parents[1] / "patches"


class _Module(NamedTuple):
    imports: list[str]
    body: str


def own(patch: Patch) -> str:
    return _file(patch).read_text("utf-8")


def standalone(patches: Sequence[Patch]) -> str:
    """The probes, with the code of the shared modules that they import in place of those imports."""
    modules = {file: module for patch in patches for file, module in _with_imported(_file(patch)).items()}
    imports = dict.fromkeys(line for module in modules.values() for line in module.imports)
    head = sorted(imports, key=lambda line: not line.startswith("from __future__"))
    return "\n".join([*head, *(module.body for module in modules.values())])


def _file(patch: Patch) -> Path:
    return _PATCHES / patch.folder / "probe.py"


def _with_imported(file: Path) -> dict[Path, _Module]:
    """The module, after those of ours that it imports."""
    text = file.read_text("utf-8")
    lines, (docstring, *statements) = text.split("\n"), ast.parse(text).body
    found: dict[Path, _Module] = {}
    imports, end = [], docstring.end_lineno
    for node in statements:
        if isinstance(node, ast.ImportFrom) and node.level:
            module = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            found |= _with_imported(module.with_suffix(".py"))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(ast.unparse(node))
        else:
            break
        end = node.end_lineno
    return found | {file: _Module(imports, "\n".join(lines[end:]))}
