"""As much of `triton.language` as SGLang's integer kernels use. Any other function's result is uncomputed."""

import builtins
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import loops, pointers
from .pointers import Pointer
from .values import UNCOMPUTED, Block, NotRun, aligned, block, elementwise, launch, numpy_type, promoted


def _on_blocks(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of one block's array, and of options."""

    def apply(value: Any, *args: Any, **options: Any) -> Any:
        if value is UNCOMPUTED:
            return value
        if type(value) is Pointer:
            raise NotRun
        launch.is_elementwise = False
        return Block(function(block(value).data, *args, **options), block(value).known)

    return apply


def _axis(axis: int) -> int:
    return axis if axis < 0 else axis + 1


def _shape(sizes: Any) -> tuple[int, ...]:
    return tuple(map(int, sizes[0] if sizes and isinstance(sizes[0], (list, tuple)) else sizes))


def _widened(data: Any) -> Any:
    return data.astype(np.int32) if data.itemsize < 4 else data


def _reduction(function: Callable[..., Any], dtype: Any = None) -> Callable[..., Any]:
    def reduce(data: Any, axis: int | None = None, keep_dims: bool = False, **options: Any) -> Any:
        if options.get("return_indices"):
            raise NotRun
        data = data.astype(numpy_type(options["dtype"])) if options.get("dtype") else _widened(data)
        if axis is None:
            data, axis = data.reshape(len(data), -1), 0
        return function(data, _axis(axis), keepdims=keep_dims).astype(dtype or data.dtype)

    return _on_blocks(reduce)


def _cumsum(data: Any, axis: int = 0, reverse: bool = False, dtype: Any = None) -> Any:
    turn = functools.partial(np.flip, axis=_axis(axis) if reverse else ())
    data = data.astype(numpy_type(dtype)) if dtype else _widened(data)
    return turn(np.cumsum(turn(data), _axis(axis), data.dtype))


def _cast(value: Any, dtype: Any, *args: Any, bitcast: bool = False, **options: Any) -> Any:
    if value is UNCOMPUTED or dtype is UNCOMPUTED:
        return UNCOMPUTED
    if type(value) is Pointer:
        return value.to(dtype)
    value = block(value)
    if dtype.is_ptr():
        return pointers.from_addresses(value, dtype.element_ty)
    if bitcast and (dtype.is_floating() or value.data.dtype.kind == "f"):
        return UNCOMPUTED
    return Block(value.data.astype(numpy_type(dtype)), value.known)


def _where(condition: Any, left: Any, right: Any) -> Any:
    if type(left) is Pointer or type(right) is Pointer:
        return left if condition else right
    if any(each is UNCOMPUTED for each in (condition, left, right)):
        return UNCOMPUTED
    blocks = (block(condition), *promoted(left, right))
    arrays = aligned(*(each.data for each in blocks))
    return UNCOMPUTED if arrays is None else Block(np.where(*arrays), all(each.known for each in blocks))


def _broadcast(data: Any, *sizes: Any) -> Any:
    shape = _shape(sizes)
    padded = data.reshape(len(data), *[1] * (len(shape) + 1 - data.ndim), *data.shape[1:])
    return np.broadcast_to(padded, (len(data), *shape))


def _full(shape: Any, value: Any, dtype: Any) -> Any:
    return _on_blocks(_broadcast)(_cast(value, dtype), shape)


def _program_id(axis: int) -> Block:
    numbers = (launch.programs // int(np.prod(launch.grid[:axis])) % launch.grid[axis]).astype(np.int32)
    return Block(numbers[:1] if launch.grid[axis] == 1 else numbers)


def _range(*bounds: Any, **options: Any) -> Any:
    """The counter is a kernel's value, except in `static_range`."""
    bounds += (options["step"],) if "step" in options else ()
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if start is UNCOMPUTED or stop is UNCOMPUTED:
        raise NotRun
    first = promoted(start, stop)[0]
    turns = _maximum((stop - first + step - _where(step > 0, 1, -1)) // step, 0)
    return loops.Range(first, step, operator.index(turns))


def _identity(value: Any, *args: Any, **options: Any) -> Any:
    return value


def _nothing(*args: Any, **options: Any) -> None: ...


def _unknown_function(*args: Any, **options: Any) -> Any:
    if any(type(value) is Pointer for value in (*args, *options.values())):
        raise NotRun  # It may write through that.
    return UNCOMPUTED


def _builtin(python: Callable[..., Any], pairwise: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*values: Any) -> Any:
        constant = all(isinstance(value, (int, float, list, tuple)) for value in values)
        return python(*values) if constant else functools.reduce(pairwise, values)

    return choose


_minimum, _maximum = elementwise(np.minimum), elementwise(np.maximum)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "load": pointers.load,
    "store": pointers.store,
    "atomic_add": pointers.atomic(np.add),
    "atomic_max": pointers.atomic(np.maximum),
    "atomic_min": pointers.atomic(np.minimum),
    "atomic_or": pointers.atomic(np.bitwise_or),
    "atomic_and": pointers.atomic(np.bitwise_and),
    "atomic_xchg": pointers.atomic(lambda old, new: new),
    "program_id": _program_id,
    "num_programs": lambda axis: block(launch.grid[axis]),
    "range": _range,
    "static_range": lambda *bounds, **options: range(*bounds, *options.values()),
    "arange": lambda start, end: Block(np.arange(int(start), int(end), dtype=np.int32)[None]),
    "full": _full,
    "zeros": lambda shape, dtype: _full(shape, 0, dtype),
    "zeros_like": _on_blocks(np.zeros_like),
    "cast": _cast,
    "to": _cast,
    "where": _where,
    "minimum": _minimum,
    "maximum": _maximum,
    "clamp": lambda x, min, max, **options: _minimum(_maximum(x, min), max),
    "cdiv": lambda a, b: (a + b - 1) // b,
    "sum": _reduction(np.sum),
    "max": _reduction(np.max),
    "min": _reduction(np.min),
    "xor_sum": _reduction(np.bitwise_xor.reduce),
    "argmax": _reduction(np.argmax, np.int32),
    "argmin": _reduction(np.argmin, np.int32),
    "cumsum": _on_blocks(_cumsum),
    "sort": _on_blocks(
        lambda data, dim=None, descending=False: np.sort(data)[..., :: -1 if descending else 1]
    ),
    "broadcast_to": _on_blocks(_broadcast),
    "reshape": _on_blocks(lambda data, *sizes, **options: data.reshape(len(data), *_shape(sizes))),
    "ravel": _on_blocks(lambda data, **options: data.reshape(len(data), -1)),
    "expand_dims": _on_blocks(lambda data, axis: np.expand_dims(data, _axis(axis))),
    **{name: _on_blocks(getattr(np, name)) for name in ("abs", "floor", "ceil")},
    **dict.fromkeys(("constexpr", "multiple_of", "max_contiguous", "max_constancy"), _identity),
    **dict.fromkeys(("static_assert", "device_assert", "assume", "debug_barrier"), _nothing),
}
BUILTINS = vars(builtins) | {"range": _range, "min": _builtin(min, _minimum), "max": _builtin(max, _maximum)}
for _name, _function in FUNCTIONS.items():
    setattr(Block, _name, _function)


class Module:
    """Stands for `triton`, or for one of its modules. Types and plain helpers are the real ones."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = stand_in(name, getattr(self._real, name))
        return vars(self)[name]


def stand_in(name: str, real: Any) -> Any:
    if type(real) is type(builtins):
        return Module(real)
    if name in FUNCTIONS:
        return FUNCTIONS[name]
    is_plain = not callable(real) or isinstance(real, type) or name == "next_power_of_2"
    return real if is_plain else _unknown_function
