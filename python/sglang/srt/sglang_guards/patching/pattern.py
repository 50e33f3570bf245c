"""Finds code by its structure, whatever its layout and comments.

A pattern is one Python statement or expression. `_` stands for any expression or attribute name, and `...`
for any run of arguments, items or statements. An `else` that the pattern leaves out may be there or not.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence

from ..common.syntax import index

Trail = tuple[ast.AST, ...]
"""A node, last, after all the nodes that hold it."""


class Misplaced(LookupError):
    """A function has no single place for an edit. The message follows the function's name."""


@functools.cache
def parse(pattern: str) -> ast.AST:
    (statement,) = ast.parse(pattern).body
    return statement.value if isinstance(statement, ast.Expr) else statement


def locate(function: ast.FunctionDef, patterns: Sequence[str]) -> Trail:
    """The only match of the last pattern. Each is looked for in the only match of the one before."""
    trail: Trail = (function,)
    for pattern in patterns:
        found = search(trail, pattern)
        if len(found) != 1:
            raise Misplaced(f"has {len(found) or 'no'} matches for `{pattern}`")
        (trail,) = found
    return trail


def search(scope: Trail, pattern: str) -> list[Trail]:
    """Leaves out a function's signature, and f-strings, whose positions are unreliable."""
    top, wanted = scope[-1], parse(pattern)
    nodes = index(top)
    ways = (nodes.way_to(node) for node in nodes.all(type(wanted)) if node is not top and fits(wanted, node))
    return [
        (*scope, *way)
        for way in ways
        if not (isinstance(top, ast.FunctionDef) and way[0] not in top.body)
        and not any(isinstance(node, ast.JoinedStr) for node in way[:-1])
    ]


def fits(pattern: object, code: object) -> bool:
    if isinstance(pattern, ast.Name):
        return code is not None if pattern.id == "_" else isinstance(code, ast.Name) and code.id == pattern.id
    if type(pattern) is not type(code):
        return False
    if isinstance(pattern, list) and isinstance(code, list):
        return _run_fits(without_imports(pattern), without_imports(code))
    if isinstance(pattern, ast.Call) and isinstance(code, ast.Call):
        return (
            fits(pattern.func, code.func) and fits(pattern.args, code.args) and _keywords_fit(pattern, code)
        )
    if not isinstance(pattern, ast.AST):
        return pattern == code
    return all(
        name in ("ctx", "kind") or (name, value) in _OPEN_FIELDS or fits(value, getattr(code, name))
        for name, value in ast.iter_fields(pattern)
    )


_OPEN_FIELDS: tuple[tuple[str, object], ...] = (("attr", "_"), ("orelse", []))


def without_imports(block: Sequence[object]) -> list[object]:
    """Imports do not count: a formatter sorts them, and a checkout spells ours differently."""
    return [node for node in block if not isinstance(node, ast.Import | ast.ImportFrom)]


def _is_gap(node: object) -> bool:
    node = node.value if isinstance(node, ast.Expr) else node
    return isinstance(node, ast.Constant) and node.value is ...


def _run_fits(patterns: list[object], code: list[object]) -> bool:
    if not patterns:
        return not code
    if _is_gap(patterns[0]):
        return any(_run_fits(patterns[1:], code[skipped:]) for skipped in range(len(code) + 1))
    return bool(code) and fits(patterns[0], code[0]) and _run_fits(patterns[1:], code[1:])


def _keywords_fit(pattern: ast.Call, call: ast.Call) -> bool:
    """In any order. `...` among the arguments admits other keywords too."""
    if len(pattern.keywords) != len(call.keywords) and not any(map(_is_gap, pattern.args)):
        return False
    return all(any(fits(wanted, given) for given in call.keywords) for wanted in pattern.keywords)
