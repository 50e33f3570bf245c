"""Makes an edit to a function's syntax tree, and recognises one that has been made."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

from . import pattern
from .patch import Place, original
from .pattern import Misplaced, Trail
from .source import Function


class Site(NamedTuple):
    """Where new code goes in one function."""

    statement: Trail
    """The statement that matched, or the innermost one that holds the match."""
    expression: Trail | None
    """The match, if it alone is replaced: by the value that the new code ends by returning."""


def site(function: ast.FunctionDef, place: Place, added: Sequence[ast.stmt]) -> Site:
    trail = pattern.locate(function, place.patterns)
    depth = max(index for index, node in enumerate(trail) if isinstance(node, ast.stmt))
    return Site(trail[: depth + 1], trail if _replaces_expression(place, added) else None)


def _replaces_expression(place: Place, added: Sequence[ast.stmt]) -> bool:
    is_expression = isinstance(pattern.parse(place.patterns[-1]), ast.expr)
    return place.how == "replace" and is_expression and isinstance(added[-1], ast.Return)


def check_room(target: Function, place: Place, code: str) -> None:
    """Raises Misplaced unless the code can be written there without laying out SGLang's lines anew."""
    added = ast.parse(code).body
    found = site(target.node, place, added)
    if found.expression and not isinstance(getattr(found.expression[-1], "ctx", ast.Load()), ast.Load):
        raise Misplaced(f"assigns to `{place.patterns[-1]}`")
    if found.expression and len(added) == 1:
        return
    statement: Any = found.statement[-1]
    lines = [b""] * target.node.lineno + target.text.encode().split(b"\n")
    first, rest = lines[statement.lineno], lines[statement.end_lineno][statement.end_col_offset :]
    shares_a_line = first[: statement.col_offset].strip() or rest.strip()[:1] not in (b"", b"#")
    if shares_a_line or first.split()[0] == b"elif" or getattr(statement, "decorator_list", None):
        raise Misplaced(f"has `{place.patterns[-1]}` in no statement of its own")


def edited(function: ast.FunctionDef, place: Place | None, code: str) -> ast.FunctionDef:
    """A copy with `code` at the place, or else at the top. SGLang's nodes keep their line numbers."""
    if place is None:
        result, start = copy.copy(function), ast.get_docstring(function, clean=False) is not None
        result.body = [*function.body[:start], *_on_line(code, function).body, *function.body[start:]]
        return result
    found = site(function, place, ast.parse(code).body)
    old = (found.expression or found.statement)[-1]
    added: list[Any] = _with_original(_on_line(code, old), old)
    if found.expression:
        added[-1:] = [_swapped(found.expression[len(found.statement) - 1 :], [added[-1].value])]
    elif place.how != "replace":
        added = [*added, old] if place.how == "before" else [old, *added]
    return cast(ast.FunctionDef, _swapped(found.statement, added))


def _on_line(code: str, anchor: Any) -> ast.Module:
    """Our nodes all sit on one of SGLang's lines, which a traceback can show."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=anchor.lineno, end_lineno=anchor.lineno, col_offset=0, end_col_offset=0)
    return tree


def marks(added: ast.Module) -> list[Trail]:
    """Where new code calls `original()`."""
    return pattern.search((added,), f"{original.__name__}()")


def _with_original(added: ast.Module, old: ast.AST) -> list[ast.stmt]:
    if found := marks(added):
        (mark,) = found
        added = _swapped(mark[:-1] if isinstance(old, ast.stmt) else mark, [old])
    return added.body


def _swapped(trail: Trail, new: list[Any]) -> Any:
    """The trail's first node with `new` for its last. Only the nodes on the trail are copied."""
    for holder, old in zip(trail[-2::-1], trail[:0:-1], strict=True):
        changed = copy.copy(holder)
        for name, value in ast.iter_fields(holder):
            if value is old:
                setattr(changed, name, new[0])
            elif isinstance(value, list) and old in value:
                setattr(changed, name, [*value[: value.index(old)], *new, *value[value.index(old) + 1 :]])
        new = [changed]
    return new[0]


def carries(function: ast.FunctionDef, place: Place | None, code: str) -> bool:
    """Whether the function has `code` at the place. Other edits may have come between the two."""
    added = ast.parse(code)
    if place is None:
        # A branch has a feature behind one of SGLang's settings.
        switches = (node for node in function.body if isinstance(node, ast.If))
        blocks = [node.body for node in switches if pattern.fits(pattern.parse("envs._.get()"), node.test)]
        return any(run for block in (function.body, *blocks) for run in _runs(added.body, block))
    wraps = bool(marks(added))
    try:
        scope = pattern.locate(function, place.patterns[:-1])
    except Misplaced:
        return False
    matches = pattern.search(scope, place.patterns[-1])
    if not matches:
        return place.how == "replace" and not wraps and any(_copies(added, place, [*ast.walk(scope[-1])]))
    for match in matches:
        for run in _copies(added, place, match):
            if place.how == "replace":
                if any(node in match for node in run):
                    return True
            elif (run[0].lineno < vars(match[-1])["lineno"]) == (place.how == "before"):
                return True
    return False


def _copies(added: ast.Module, place: Place, nodes: Sequence[ast.AST]) -> Iterator[list[Any]]:
    """Each copy of the new code that is one of these nodes, or is in one of their blocks."""
    if _replaces_expression(place, added.body):
        value = vars(_with_original(added, pattern.parse("_"))[-1])["value"]
        yield from ([node] for node in nodes if pattern.fits(value, node))
        return
    wanted = _with_original(added, ast.Expr(ast.Constant(...)))
    for node in nodes:
        for name in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, name, None), list):
                yield from _runs(wanted, block)


def _runs(wanted: Sequence[ast.stmt], block: Sequence[ast.stmt]) -> Iterator[list[Any]]:
    ours, theirs = pattern.without_imports(wanted), pattern.without_imports(block)
    for start in range(len(theirs)):
        ends = range(start + 1, len(theirs) + 1)
        if pattern.fits(ours[:1], theirs[start : start + 1]):
            yield from (theirs[start:end] for end in ends if pattern.fits(ours, theirs[start:end]))
