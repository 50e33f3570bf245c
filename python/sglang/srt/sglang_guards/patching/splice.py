"""Writes an edit in place into a file's text, and leaves every other character as it is."""

from __future__ import annotations

import ast
import itertools
import textwrap
from typing import Any

from . import source, tree
from .patch import Place
from .pattern import Misplaced


def spliced(target: source.Function, place: Place, code: str) -> str:
    """The module's text, which parses to what the plugin compiles."""
    wanted = ast.dump(tree.edited(target.node, place, code))
    # Brackets go round SGLang's expression, or round ours, only if it would be read otherwise without them.
    for inner, outer in itertools.product(("{}", "({})"), repeat=2):
        text = _written(target, place, code, inner, outer)
        try:
            written = source.find(text, target.name)
        except SyntaxError:
            continue
        if written and ast.dump(written.node) == wanted:
            return text
    raise Misplaced(f"has a layout at `{place.patterns[-1]}` that the edit cannot be written into")


def _written(target: source.Function, place: Place, code: str, inner: str, outer: str) -> str:
    text, added = target.module_text, ast.parse(code)
    found = tree.site(target.node, place, added.body)
    statement: Any = found.statement[-1]
    lines = text.split("\n")
    indent = lines[statement.lineno - 1].removesuffix(lines[statement.lineno - 1].lstrip())
    # The comments above a statement are about it, and stay with it.
    above = statement.lineno - 1
    while lines[above - 1].lstrip().startswith("#") and above not in _rows_in_strings(target.node):
        above -= 1

    if place.how != "replace":
        row = above if place.how == "before" else statement.end_lineno
        return _with_lines(text, row, _indented(code, indent))
    if found.expression:
        returned: Any = added.body[-1]
        head, old, tail = _cut(text, found.expression[-1])
        lead = "\n".join(code.split("\n")[: returned.lineno - 1])
        new = _cut(code, returned.value)[1]
        for mark in tree.marks(added):
            start = len(_cut(code, returned.value)[0])
            before, marked, _ = _cut(code, mark[-1])
            new = before[start:] + inner.format(old) + new[len(before) + len(marked) - start :]
        return _with_lines(head + outer.format(new) + tail, above, _indented(lead, indent))
    head, old, tail = _cut(text, statement)
    new = _indented(code, indent)
    if not (marks := tree.marks(added)):
        return head + new.lstrip() + tail
    call: Any = marks[0][-1]
    fixed, deeper = _rows_in_strings(statement), " " * call.col_offset
    kept = [
        deeper + line if line and row not in fixed else line
        for row, line in enumerate(lines[above : statement.end_lineno], above + 1)
    ]
    ours = new.split("\n")
    lines[above : statement.end_lineno] = [*ours[: call.lineno - 1], *kept, *ours[call.lineno :]]
    return "\n".join(lines)


def _indented(code: str, indent: str) -> str:
    return textwrap.indent(code, indent).rstrip("\n")


def _with_lines(text: str, row: int, added: str) -> str:
    lines = text.split("\n")
    return "\n".join([*lines[:row], added, *lines[row:]]) if added else text


def _cut(text: str, node: Any) -> tuple[str, str, str]:
    """The text before a node, its own, and the text after it. Columns count bytes."""
    data = text.encode()
    starts = [0, 0, *itertools.accumulate(len(line) + 1 for line in data.split(b"\n"))]
    start, end = starts[node.lineno] + node.col_offset, starts[node.end_lineno] + node.end_col_offset
    return data[:start].decode(), data[start:end].decode(), data[end:].decode()


def _rows_in_strings(holder: ast.AST) -> set[int]:
    """The lines that start inside a string."""
    strings = (node for node in ast.walk(holder) if isinstance(node, ast.Constant | ast.JoinedStr))
    return {row for node in strings for row in range(node.lineno + 1, (node.end_lineno or 0) + 1)}
