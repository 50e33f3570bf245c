"""Moves an edit's imports to the top of its file. Only the plugin has to keep them in the function."""

import ast
import re
import sys
from collections.abc import Sequence

from . import reach

# A feature's packages may be slow to import, or import their importer, so those stay where they are.
_MOVABLE = re.compile(
    rf"(?m)^ *((?:from|import) (?:{reach.OURS}\.patches|{'|'.join(sys.stdlib_module_names)})\b.*)\n\n?"
)


def taken_from(code: str) -> tuple[str, list[str]]:
    """The code without the imports that can move, and those."""
    return _MOVABLE.sub("", code), _MOVABLE.findall(code)


def added_to(module_text: str, statements: Sequence[str]) -> str:
    """Each goes beside one of its kind, for isort to put in order."""
    for statement in statements:
        imports = [
            node for node in ast.parse(module_text).body if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        if _bindings(ast.parse(statement).body[0]) <= set().union(*map(_bindings, imports)):
            continue
        is_standard = _package(statement) in sys.stdlib_module_names
        akin = (node for node in imports if is_standard or _package(ast.unparse(node)) == "sglang")
        lines = module_text.split("\n")
        lines.insert((next(akin, imports[-1]).end_lineno or 0) if imports else 0, statement)
        module_text = "\n".join(lines)
    return module_text


def _package(statement: str) -> str:
    return statement.split()[1].partition(".")[0]


def _bindings(node: ast.stmt) -> set[tuple[str | None, str]]:
    return {(vars(node).get("module"), ast.unparse(alias)) for alias in vars(node)["names"]}
