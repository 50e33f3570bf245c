"""Changes a module's text by its syntax nodes, so that all other comments and layout stay."""

import ast
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

_Node = TypeVar("_Node", bound=ast.expr | ast.stmt)


def replaced(text: str, new: Mapping[_Node, str]) -> str:
    """The nodes may not overlap."""
    data = text.encode()  # Columns count bytes.
    starts = [0, 0, *itertools.accumulate(len(line) + 1 for line in data.split(b"\n"))]
    spans = [
        (
            starts[node.lineno] + node.col_offset,
            starts[node.end_lineno or 0] + (node.end_col_offset or 0),
            code,
        )
        for node, code in new.items()
    ]
    for start, end, code in sorted(spans, reverse=True):
        data = data[:start] + code.encode() + data[end:]
    return data.decode()


def without(text: str, statements: Iterable[ast.stmt]) -> str:
    lines = text.split("\n")
    for node in sorted(statements, key=lambda node: -node.lineno):
        del lines[rows(node, lines)]
    return "\n".join(lines)


def rows(node: ast.stmt, lines: Sequence[str]) -> slice:
    """A statement's lines, with its decorators, and the comments above it unless they head a block."""
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
    end = node.end_lineno or 0
    while first and lines[first - 1].startswith("#") and not "".join(lines[end : end + 1]):
        first -= 1
    return slice(first, end)


def names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
