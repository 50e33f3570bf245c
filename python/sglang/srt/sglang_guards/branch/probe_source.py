"""A patch's probe as one module that needs nothing of this package."""

import ast
from pathlib import Path
from typing import NamedTuple

from ..patching.patch import Patch

_PATCHES = Path(__file__).parents[1] / "patches"


class _Module(NamedTuple):
    docstring: str
    imports: list[str]
    body: str


def standalone(patch: Patch) -> str:
    """The probe, with the code of the shared modules that it imports in place of those imports."""
    modules = _with_imported(_PATCHES / patch.folder / "probe.py")
    imports = dict.fromkeys(line for module in modules.values() for line in module.imports)
    head = sorted(imports, key=lambda line: not line.startswith("from __future__"))
    *_, probe = modules.values()
    return "\n".join([probe.docstring, "", *head, *(module.body for module in modules.values())])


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
    return found | {file: _Module("\n".join(lines[: docstring.end_lineno]), imports, "\n".join(lines[end:]))}
