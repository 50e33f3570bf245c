"""Turns a test method's `assert`s into unittest's own, which say what differed when run without pytest."""

import ast
from collections.abc import Iterator

from . import code_text

_COMPARISONS = {
    ast.Eq: "Equal",
    ast.NotEq: "NotEqual",
    ast.Is: "Is",
    ast.IsNot: "IsNot",
    ast.In: "In",
    ast.NotIn: "NotIn",
    ast.Lt: "Less",
    ast.LtE: "LessEqual",
    ast.Gt: "Greater",
    ast.GtE: "GreaterEqual",
}


def as_methods(method: str) -> str:
    (function,) = ast.parse(method).body
    return code_text.replaced(method, {node: _call(node) for node in _asserts(function)})


def _asserts(holder: ast.AST) -> Iterator[ast.Assert]:
    for node in ast.iter_child_nodes(holder):
        if isinstance(node, ast.Assert):
            # A method's message is worked out even if all is well, and such a one might then raise.
            if not (
                node.msg and any(isinstance(each, ast.Subscript | ast.Call) for each in ast.walk(node.msg))
            ):
                yield node
        elif not isinstance(node, ast.ClassDef):  # It has a `self` of its own.
            yield from _asserts(node)


def _call(node: ast.Assert) -> str:
    match node.test:
        case ast.Compare(left=left, ops=[operator], comparators=[right]):
            name, arguments = _COMPARISONS[type(operator)], [left, right]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            name, arguments = "False", [operand]
        case test:
            name, arguments = "True", [test]
    return f"self.assert{name}({', '.join(map(ast.unparse, filter(None, [*arguments, node.msg])))})"
