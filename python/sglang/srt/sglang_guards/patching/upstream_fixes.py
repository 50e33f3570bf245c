"""Recognises the fixes that SGLang may have made by itself."""

from __future__ import annotations

import ast
from collections.abc import Callable

from . import pattern
from .source import Function

_SIZES = {"shape", "size", "numel", "len"}


def has(*patterns: str) -> Callable[[Function], bool]:
    """Recognises a fix by its code: the function has a match for every one of the patterns."""
    return lambda function: all(pattern.search((function.node,), each) for each in patterns)


def has_any(*patterns: str) -> Callable[[Function], bool]:
    """For a fix that may be written in several ways."""
    return lambda function: any(has(each)(function) for each in patterns)


def empty_early_out(function: Function) -> ast.If | None:
    """The `if` that returns when an argument has no rows, provided that nothing can launch before it."""
    if not any(isinstance(statement, ast.If) and _returns(statement) for statement in function.statements):
        return None
    sizes = set(_SIZES)
    for statement in function.statements:
        if isinstance(statement, ast.Assign):
            if _mentions(statement.value, sizes):
                sizes.update(n.id for t in statement.targets for n in ast.walk(t) if isinstance(n, ast.Name))
        elif isinstance(statement, ast.If):
            if _returns(statement) and _tests_for_zero(statement.test, sizes):
                return statement
            if any(isinstance(node, ast.Return | ast.Expr) for node in ast.walk(statement)):
                return None
        elif not isinstance(statement, ast.Assert | ast.Import | ast.ImportFrom | ast.AnnAssign):
            return None
    return None


def idle_early_out(function: Function) -> ast.If | None:
    """The `if` that returns for any idle batch."""
    for statement in function.statements:
        if isinstance(statement, ast.If) and _returns(statement):
            for test in _alternatives(statement.test):
                if isinstance(test, ast.Call) and getattr(test.func, "attr", None) == "is_idle":
                    return statement
    return None


def _returns(branch: ast.If) -> bool:
    return isinstance(branch.body[-1], ast.Return)


def _alternatives(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or) else [test]


def _tests_for_zero(test: ast.expr, sizes: set[str]) -> bool:
    for alternative in _alternatives(test):
        match alternative:
            case (
                ast.Compare(left=count, ops=[ast.Eq()], comparators=[ast.Constant(value=0)])
                | ast.UnaryOp(op=ast.Not(), operand=count)
            ) if _is_count(count, sizes):
                return True
    return False


def _is_count(node: ast.expr, sizes: set[str]) -> bool:
    """Whether this is a leading size or a product of sizes, unlike `x.shape[1]` or `rows % 8`."""
    match node:
        case ast.BinOp(op=ast.Mult()):
            return _is_count(node.left, sizes) and _is_count(node.right, sizes)
        case ast.Subscript(value=ast.Attribute(attr="shape"), slice=ast.Constant(value=0)):
            return True
        case ast.Call(func=ast.Attribute(attr="size"), args=[ast.Constant(value=0)]):
            return True
        case ast.Call(func=ast.Attribute(attr="numel") | ast.Name(id="len")):
            return True
    return isinstance(node, ast.Name) and node.id in sizes


def _mentions(node: ast.expr, names: set[str]) -> bool:
    return any(getattr(n, "id", None) in names or getattr(n, "attr", None) in names for n in ast.walk(node))
