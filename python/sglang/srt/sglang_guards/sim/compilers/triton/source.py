"""Reads a kernel's source: as Python that runs on our values, and for the arguments that it writes."""

import __future__

import ast
import functools
import inspect
import linecache
import operator
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import language, loops
from .values import block


def is_kernel(value: Any) -> bool:
    from triton.runtime.jit import JITFunction

    return isinstance(value, JITFunction)


def _definition(kernel: Any) -> ast.FunctionDef:
    """With the line numbers of its file, so that a traceback shows the load or store at fault."""
    node: Any = ast.parse(kernel.src).body[0]
    code = kernel.fn.__code__
    below = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    decorators = next((n for n, line in enumerate(below) if line.lstrip().startswith("def ")), 0)
    return ast.increment_lineno(node, code.co_firstlineno - 1 + decorators)  # type: ignore[no-any-return]


def _outer_names(kernel: Any) -> dict[str, Any]:
    cells = zip(kernel.fn.__code__.co_freevars, kernel.fn.__closure__ or (), strict=True)
    return dict(kernel.fn.__globals__) | {name: cell.cell_contents for name, cell in cells}


class _AsTritonReadsIt(ast.NodeTransformer):
    """In a kernel, `and`, `or` and `not` work element by element, and an assigned number is a value."""

    def __init__(self, kernel: ast.FunctionDef) -> None:
        found = (node for node in ast.walk(kernel) if isinstance(node, ast.For))
        self._separate_loops = {loop for loop in found if loops.keeps_to_itself(loop, kernel)}

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if node in self._separate_loops:
            vars(node)["iter"] = self._call("_in_bulk", node.iter, node.iter)
        return node

    def _call(self, name: str, node: ast.AST, *arguments: ast.expr) -> ast.AST:
        return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(arguments), []), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        none = ast.arguments([], [], None, [], [], None, [])
        name = "_and" if isinstance(node.op, ast.And) else "_or"
        return self._call(name, node, *(ast.Lambda(none, value) for value in node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return self._call("_not", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        vars(node)["value"] = self._call("_value", node, node.value)
        return node


def _is_constant(value: Any) -> bool:
    return value is None or isinstance(value, (int, float, str))


def _logical(combine: Callable[[Any, Any], Any], decides: bool) -> Callable[..., Any]:
    def evaluate(*operands: Callable[[], Any]) -> Any:
        result: Any = not decides
        for operand in operands:
            if _is_constant(value := operand()) and bool(value) is decides:
                return value
            result = combine(result, bool(value) if _is_constant(value) else value != 0)
        return result

    return evaluate


_HELPERS = {
    "_and": _logical(operator.and_, decides=False),
    "_or": _logical(operator.or_, decides=True),
    "_not": lambda value: not value if _is_constant(value) else value == 0,
    "_value": lambda value: block(value) if isinstance(value, (int, float)) else value,
    "_in_bulk": loops.in_bulk,
    "__builtins__": language.BUILTINS,
}


def is_of_a_kernel(frame: FrameType) -> bool:
    return frame.f_builtins is language.BUILTINS


@functools.cache
def constants(kernel: Any) -> frozenset[str]:
    return frozenset(param.name for param in kernel.params if param.is_constexpr)


def constant(value: Any) -> Any:
    """What a global or a `tl.constexpr` argument is inside a kernel."""
    value = value.value if type(value).__name__ == "constexpr" else value
    if type(value).__name__ == "ConstexprFunction":
        return value.fn
    return (lambda *args, **kwargs: runnable(value)(*args, **kwargs)) if is_kernel(value) else value


@functools.cache
def runnable(kernel: Any) -> Callable[..., Any]:
    node, outer, names = _definition(kernel), _outer_names(kernel), dict(_HELPERS)
    for name in {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} & outer.keys():
        value = outer[name]
        home = (
            value.__name__
            if inspect.ismodule(value)
            else getattr(getattr(value, "fn", value), "__module__", "")
        )
        is_tritons = str(home).startswith("triton") and type(value).__name__ != "constexpr"
        names[name] = language.stand_in(name, value) if is_tritons else constant(value)
    tree = ast.fix_missing_locations(ast.Module([_AsTritonReadsIt(node).visit(node)], []))
    exec(compile(tree, kernel.fn.__code__.co_filename, "exec", __future__.annotations.compiler_flag), names)
    return names[node.name]  # type: ignore[return-value]


@functools.cache
def written(kernel: Any) -> frozenset[str]:
    """The parameters from which the address of any store derives."""
    node, outer = _definition(kernel), _outer_names(kernel)
    origins = {name: {name} for name in kernel.arg_names}

    def origin(value: ast.AST) -> set[str]:
        if isinstance(value, ast.Call) and _called(value) == "load":
            return set()
        if isinstance(value, ast.Name):
            return origins.get(value.id, set())
        if isinstance(value, ast.Attribute) and value.attr in ("dtype", "type"):
            return set()
        return set().union(*map(origin, ast.iter_child_nodes(value)))

    found: set[str] = set()
    for each in sorted(ast.walk(node), key=lambda each: getattr(each, "lineno", 0)):
        if isinstance(each, ast.Assign):
            for name in (
                n.id for target in each.targets for n in ast.walk(target) if isinstance(n, ast.Name)
            ):
                origins[name] = origins.get(name, set()) | origin(each.value)
        elif isinstance(each, ast.Call) and _called(each).startswith(("store", "atomic_")):
            is_tritons = isinstance(each.func, ast.Attribute) and not origin(each.func)
            found |= origin([*each.args, *each.keywords][0] if is_tritons else each)
        elif (
            isinstance(each, ast.Call)
            and is_kernel(helper := outer.get(_called(each)))
            and helper is not kernel
        ):
            given = dict(zip(helper.arg_names, each.args, strict=False)) | {k.arg: k for k in each.keywords}  # type: ignore[union-attr]
            found.update(*(origin(given[name]) for name in written(helper) & given.keys()))
    return frozenset(found)


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))
