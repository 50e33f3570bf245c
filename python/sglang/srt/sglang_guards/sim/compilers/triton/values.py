"""A kernel's values, for all of its programs at once."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np


class NotRun(Exception):
    """The rest of the kernel cannot be worked out."""


class Diverged(Exception):
    """The programs take different paths from here, by these values."""

    def __init__(self, choices: Any) -> None:
        self.choices = choices


class _Launch(threading.local):
    most_elements: float = math.inf
    on_a_guess = False  # A branch was taken on a made-up value.
    # Cleared by whatever looks at a block as a whole: a branch on it, its shape, a sum over it.
    is_elementwise = False
    grid: tuple[int, ...] = ()
    programs: Any = None


launch = _Launch()


class _Uncomputed:
    """Floats from memory, and blocks that are too large. Whatever comes of one is one too."""

    def _absorb(self, *args: Any, **kwargs: Any) -> "_Uncomputed":
        return self

    def _refuse(self) -> NoReturn:
        raise NotRun

    __getattr__ = __call__ = __getitem__ = __neg__ = __invert__ = _absorb
    __bool__ = __index__ = __iter__ = _refuse


UNCOMPUTED = _Uncomputed()


class Block:
    """The first axis of `data` is the programs', and has one entry if they all agree."""

    __slots__ = ("data", "known")

    def __init__(self, data: Any, known: bool = True) -> None:
        self.data, self.known = data, known

    @property
    def shape(self) -> tuple[int, ...]:
        launch.is_elementwise = False
        return tuple(self.data.shape[1:])

    @property
    def dtype(self) -> Any:
        return triton_type(self.data.dtype)

    type = dtype

    def __index__(self) -> int:
        launch.is_elementwise = False
        if self.data.ndim > 1 and self.data[0].size != 1:
            raise NotRun
        if len(self.data) > 1 and (self.data != self.data[0]).any():
            raise Diverged(self.data.ravel())
        launch.on_a_guess |= not self.known
        return int(self.data.flat[0])

    def __bool__(self) -> bool:
        return bool(Block(self.data != 0, self.known).__index__())

    def __getitem__(self, axes: Any) -> "Block":
        launch.is_elementwise = False
        return Block(self.data[(slice(None), *(axes if isinstance(axes, tuple) else (axes,)))], self.known)

    def __neg__(self) -> "Block":
        return Block(-self.data, self.known)

    def __invert__(self) -> "Block":
        return Block(~self.data, self.known)


@functools.cache
def numpy_type(dtype: Any) -> Any:
    return np.dtype(np.float32 if dtype.is_floating() else bool if dtype.name == "int1" else dtype.name)


def triton_type(dtype: Any) -> Any:
    import triton.language as tl

    return getattr(tl, "int1" if dtype.kind == "b" else dtype.name)


def block(value: Any, beside: Any = None) -> Block:
    """A number takes the dtype `beside` it if it fits, as in Triton."""
    if type(value) is Block:
        return value
    if not isinstance(value, int):
        return Block(np.array([value], np.float32))
    if isinstance(value, bool):
        return Block(np.array([value]))
    return Block(_number(value, beside))


@functools.lru_cache(1024)
def _number(value: int, beside: Any) -> Any:
    wanted = [beside] if beside is not None and beside.kind in "iu" else []
    fitting = (each for each in (*wanted, *_WIDER) if _RANGES[each][0] <= value <= _RANGES[each][1])
    return np.array([value], next(fitting))


_WIDER = [np.dtype(name) for name in ("int32", "int64", "uint64")]
_RANGES = {np.dtype(code): (np.iinfo(code).min, np.iinfo(code).max) for code in "bhilBHIL"}


def aligned(*arrays: Any) -> Sequence[Any] | None:
    """With equal numbers of axes, or None if together they are too large to be worth computing."""
    axes = max([array.ndim for array in arrays])
    if axes == 1:
        return arrays
    result = [
        array if array.ndim == axes else array[(slice(None), *[None] * (axes - array.ndim))]
        for array in arrays
    ]
    return None if np.broadcast(*result).size > launch.most_elements else result


def promoted(left: Any, right: Any) -> tuple[Any, Any]:
    a = block(left, right.data.dtype if type(right) is Block else None)
    b = block(right, a.data.dtype)
    if a.data.dtype == b.data.dtype:
        return a, b
    # Floats win, then width, then the lack of a sign.
    dtype = max(
        a.data.dtype, b.data.dtype, key=lambda t: (t.kind == "f", t.kind != "b", t.itemsize, t.kind == "u")
    )
    return Block(a.data.astype(dtype), a.known), Block(b.data.astype(dtype), b.known)


def elementwise(operation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def apply(left: Any, right: Any, **options: Any) -> Any:
        if not isinstance(right, (Block, int, float)) or not isinstance(left, (Block, int, float)):
            return UNCOMPUTED if left is UNCOMPUTED or right is UNCOMPUTED else NotImplemented
        a, b = promoted(left, right)
        arrays = aligned(a.data, b.data)
        return UNCOMPUTED if arrays is None else Block(operation(*arrays), a.known and b.known)

    return apply


def _divide(a: Any, b: Any) -> Any:
    """Towards zero, as in C."""
    return (a - np.fmod(a, b)) // b


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": _divide,
    "mod": np.fmod,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _define(name: str, apply: Callable[..., Any]) -> None:
    def absorb(uncomputed: Any, other: Any) -> Any:
        return NotImplemented if hasattr(type(other), "offsets") else uncomputed  # A pointer stays one.

    setattr(Block, f"__{name}__", apply)
    setattr(Block, f"__r{name}__", lambda right, left: apply(left, right))
    setattr(_Uncomputed, f"__{name}__", absorb)
    setattr(_Uncomputed, f"__r{name}__", absorb)


for _name, _operation in _ARITHMETIC.items():
    _define(_name, elementwise(_operation))
