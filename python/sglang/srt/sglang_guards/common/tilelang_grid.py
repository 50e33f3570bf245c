"""Works out the grid that a TileLang kernel would be launched with, without launching it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

_Formula = Callable[[Sequence[Any]], int]

_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
_BINARY: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Div": lambda a, b: int(a / b),
    "Mod": lambda a, b: a - b * int(a / b),
    "Min": min,
    "Max": max,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "EQ": operator.eq,
    "NE": operator.ne,
}

# TVM objects hash and compare by the node they point to, so each new Python handle finds its entry.
_formulas: dict[Any, list[list[_Formula]]] = {}


class UnknownGrid(ValueError):
    """The grid does not follow from the call's shapes and scalars."""


def launch_grid(prim_func: Any, args: Sequence[Any]) -> tuple[int, int, int]:
    """The grid for `args`, which match `prim_func.params`: tensors, scalars, or None for what is not given.

    Of a function that launches several kernels, this is the first empty grid, or else the first.
    """
    grids = launch_grids(prim_func, args)
    return next((grid for grid in grids if 0 in grid), grids[0])


def launch_grids(prim_func: Any, args: Sequence[Any]) -> list[tuple[int, int, int]]:
    """The grid of each kernel that the function launches, in order."""
    if (kernels := _formulas.get(prim_func)) is None:
        kernels = _formulas[prim_func] = _read(prim_func)
    return [(x(args), y(args), z(args)) for x, y, z in kernels]


def buffer_shape(prim_func: Any, position: int, args: Sequence[Any]) -> list[int]:
    """The shape that the tensor parameter at `position` has in a call with `args`."""
    buffer = prim_func.buffer_map[prim_func.params[position]]
    return [_formula(size, prim_func, {})(args) for size in buffer.shape]


def _read(prim_func: Any) -> list[list[_Formula]]:
    """Turns the IR's block extents into Python closures, since TVM's own simplifier is slow to call."""
    from tilelang import tvm

    tir = getattr(tvm, "tirx", None) or tvm.tir
    kernels: list[dict[str, Any]] = []
    bound: dict[Any, Any] = {}

    def visit(node: Any) -> None:
        kind = type(node).__name__
        if kind in ("Bind", "LetStmt"):
            bound[node.var] = node.value
            return
        if kind == "AttrStmt" and node.attr_key == "thread_extent":
            axis, extent = str(node.node.thread_tag), node.value
        elif kind == "For" and node.thread_binding is not None:
            axis, extent = str(node.thread_binding.thread_tag), node.extent
        else:
            return
        if axis in _AXES:
            # Children come first, so x, the outermost, closes a kernel.
            if not kernels or _AXES[0] in kernels[-1]:
                kernels.append({})
            kernels[-1][axis] = extent

    tir.stmt_functor.post_order_visit(prim_func.body, visit)
    return [
        [_formula(extents[axis], prim_func, bound) if axis in extents else _constant(1) for axis in _AXES]
        for extents in kernels or [{}]
    ]


def _formula(node: Any, prim_func: Any, bound: dict[Any, Any]) -> _Formula:
    def of(child: Any) -> _Formula:
        return _formula(child, prim_func, bound)

    kind = type(node).__name__
    if kind == "IntImm":
        return _constant(int(node.value))
    if kind == "Cast":
        return of(node.value)
    if kind in ("Var", "SizeVar"):
        return of(bound[node]) if node in bound else _variable(node, prim_func)
    if kind in _BINARY:
        combine, a, b = _BINARY[kind], of(node.a), of(node.b)
        return lambda args: combine(a(args), b(args))
    if kind == "Select":
        condition, a, b = of(node.condition), of(node.true_value), of(node.false_value)
        return lambda args: a(args) if condition(args) else b(args)
    raise UnknownGrid(f"cannot evaluate the grid extent {node}")


def _constant(value: int) -> _Formula:
    return lambda args: value


def _variable(variable: Any, prim_func: Any) -> _Formula:
    """Reads a variable from the first given argument that is it, or has it as a size or a stride."""
    readers: list[tuple[int, Callable[[Any], int]]] = []
    for position, param in enumerate(prim_func.params):
        if param.same_as(variable):
            readers.append((position, int))
        elif param in prim_func.buffer_map:
            buffer = prim_func.buffer_map[param]
            for method, entries in (("size", buffer.shape), ("stride", buffer.strides)):
                dims = [dim for dim, entry in enumerate(entries) if entry.same_as(variable)]
                readers += [(position, operator.methodcaller(method, dim)) for dim in dims]

    def read(args: Sequence[Any]) -> int:
        for position, reader in readers:
            if position < len(args) and args[position] is not None:
                return reader(args[position])
        raise UnknownGrid(f"no argument gives {variable}, which the grid depends on")

    return read
