"""A kernel's loads and stores. One that leaves its tensor is what a GPU calls an illegal memory access."""

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ....trace import events, frames
from ... import gaps
from ...device import nvlink
from ...tensors import operators, storage
from ...tensors.storage import Contents
from .values import UNCOMPUTED, Block, NotRun, aligned, block, launch, numpy_type

# Torch's allocator rounds every block up to this, so a read that overshoots by less finds mapped memory.
_ALLOCATION_UNIT = 512
_MOST_ACCESSES_FOR_THE_MODEL = 2000


class Argument:
    """A tensor that a kernel was given, and what the kernel has done to it."""

    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        memory = tensor.untyped_storage()
        self.name, self.tensor, self.start, self.size = name, tensor, memory.data_ptr(), memory.nbytes()
        self.has_values = not (tensor.is_floating_point() or operators.is_bulk(tensor, indexed=True))
        self.known = storage.contents(tensor) is not Contents.MADE_UP
        self.written, self.spoiled = 0, False  # How many elements, and whether any with a made-up value.
        self.memory = functools.cache(functools.partial(_memory, self.start, self.size))

    def overlaps(self, other: "Argument") -> bool:
        return self.start < other.start + other.size and other.start < self.start + self.size


@dataclass(slots=True)
class Access:
    argument: Argument | None
    verb: str
    shape: tuple[int, ...] = ()  # Over all programs. Empty if its addresses were not worked out.


def _memory(start: int, size: int, dtype: Any) -> Any:
    window: Any = (ctypes.c_char * size).from_address(start)
    return np.frombuffer(window, dtype, size // dtype.itemsize)


class Journal:
    """Takes stores back, so that programs which diverge can start again apart."""

    undo: list[tuple[Any, Any, Any]]
    accesses: list[Access]


journal = Journal()


class Pointer:
    __slots__ = ("address", "argument", "element", "offsets")

    def __init__(self, argument: Argument | None, element: Any, address: int, offsets: Any) -> None:
        """`offsets` are bytes from `address`. No argument is known for an address read from a table."""
        self.argument, self.element, self.address, self.offsets = argument, element, address, offsets

    @property
    def itemsize(self) -> int:
        return max(1, int(self.element.primitive_bitwidth) // 8)

    @property
    def dtype(self) -> Any:
        import triton.language as tl

        return tl.pointer_type(self.element)

    type = dtype

    def _at(self, offsets: Any) -> "Pointer":
        return Pointer(self.argument, self.element, self.address, offsets)

    def __add__(self, count: Any) -> "Pointer":
        if count is UNCOMPUTED:
            return self._at(count)
        count = block(count)
        return self._at(self.offsets + Block(count.data.astype(np.int64) * self.itemsize, count.known))

    __radd__ = __add__

    def __sub__(self, count: Any) -> "Pointer":
        return self.__add__(-count)

    def __getitem__(self, axes: Any) -> "Pointer":
        return self._at(self.offsets[axes])

    def to(self, dtype: Any, **options: Any) -> Any:
        if not dtype.is_ptr():
            return self.offsets + self.address
        return Pointer(self.argument, dtype.element_ty, self.address, self.offsets)

    cast = to


def from_addresses(addresses: Block, element: Any) -> Pointer:
    return Pointer(None, element, 0, Block(addresses.data.astype(np.int64), addresses.known))


def load(pointer: Pointer, mask: Any = None, other: Any = None, *args: Any, **options: Any) -> Any:
    access = _resolve(pointer, mask, other, "reads")
    if access is None:
        return UNCOMPUTED
    memory, places, active, fill, known = access
    result = fill.astype(memory.dtype)
    result[active] = memory[places]
    source = pointer.argument
    return Block(result, known and (source is None or (source.known and not source.spoiled)))


def store(pointer: Pointer, value: Any, mask: Any = None, *args: Any, **options: Any) -> None:
    if access := _writing(pointer, value, mask):
        memory, places, active, values, _ = access
        memory[places] = values[active]


def atomic(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def update(pointer: Pointer, value: Any, mask: Any = None, *args: Any, **options: Any) -> Any:
        if not (access := _writing(pointer, value, mask)):
            return UNCOMPUTED
        memory, places, active, values, known = access
        before, result = [], np.zeros(active.shape, memory.dtype)
        for place, each in zip(places, values[active], strict=True):
            before.append(memory[place])
            memory[place] = combine(memory[place], each)
        result[active] = before
        return Block(result, known and (pointer.argument is None or pointer.argument.known))

    def in_every_program(pointer: Pointer, *args: Any, **options: Any) -> Any:
        launch.is_elementwise = False
        return update(pointer + Block(np.zeros_like(launch.programs)), *args, **options)

    return in_every_program


_Resolved = tuple[Any, Any, Any, Any, bool]


def _writing(pointer: Pointer, value: Any, mask: Any) -> _Resolved | None:
    access = _resolve(pointer, mask, value, "writes")
    if target := pointer.argument:
        target.spoiled |= access is None or not access[4] or launch.on_a_guess
        target.written += len(access[1]) if access else 0
    if access:
        journal.undo.append((access[0], access[1], access[0][access[1]]))
    return access


def _resolve(pointer: Pointer, mask: Any, value: Any, verb: str) -> _Resolved | None:
    """The memory, the places in it, the lanes that take part, a value for each, and whether all is known."""
    journal.accesses.append(access := Access(pointer.argument, verb))
    if len(journal.accesses) > _MOST_ACCESSES_FOR_THE_MODEL and launch.most_elements < np.inf:
        raise NotRun
    if pointer.offsets is UNCOMPUTED or mask is UNCOMPUTED:
        return None
    mask, given = (
        block(True if mask is None else mask),
        block(0 if value is None or value is UNCOMPUTED else value),
    )
    if (arrays := aligned(pointer.offsets.data, mask.data, given.data)) is None:
        return None
    shape = access.shape = np.broadcast(*arrays).shape
    offsets, active, values = (_spread(each, shape) for each in (arrays[0], arrays[1] != 0, arrays[2]))
    addresses, certain = offsets[active] + pointer.address, pointer.offsets.known and mask.known
    start, size = _extent(pointer, addresses, certain)
    last = start + size - pointer.itemsize
    if addresses.size and not start <= addresses.min() <= addresses.max() <= last:
        inside = (addresses >= start) & (addresses <= last)
        if certain and not launch.on_a_guess:
            _complain(pointer, addresses[~inside], verb)
        addresses, active, certain = addresses[inside], active.copy(), certain and verb == "reads"
        active[active.copy()] = inside
    if (
        value is UNCOMPUTED
        or pointer.element.is_floating()
        or (pointer.argument and not pointer.argument.has_values)
    ):
        return None
    dtype = numpy_type(pointer.element)
    memory = pointer.argument.memory(dtype) if pointer.argument else _memory(start, size, dtype)
    return memory, (addresses - start) // dtype.itemsize, active, values, certain and given.known


def _spread(array: Any, shape: tuple[int, ...]) -> Any:
    """For small arrays, a copy is several times quicker to make than a broadcast view."""
    if array.shape == shape:
        return array
    result = np.empty(shape, array.dtype)
    result[...] = array
    return result


def _extent(pointer: Pointer, addresses: Any, certain: bool) -> tuple[int, int]:
    if pointer.argument:
        return pointer.argument.start, pointer.argument.size
    if not addresses.size:
        return 0, 0
    first, last = int(addresses.min()), int(addresses.max())
    # A peer's memory leads nowhere here, and a kernel would wait for that peer for good.
    if not certain or pointer.element.is_floating() or first <= 0 or last >= nvlink.FIRST_ADDRESS:
        raise NotRun
    return first, last - first + pointer.itemsize


def _complain(pointer: Pointer, outside: Any, verb: str) -> None:
    argument = pointer.argument
    assert argument is not None
    worst = int(outside.min() if outside.min() < argument.start else outside.max())
    element = (worst - argument.tensor.data_ptr()) // pointer.itemsize
    message = (
        f"{verb} element {element} of {argument.name}, which has the shape {list(argument.tensor.shape)}"
    )
    mapped = range(argument.start, argument.start + argument.size + -argument.size % _ALLOCATION_UNIT)
    if verb == "writes" or worst not in mapped:
        raise gaps.OutOfRange(f"the kernel {message}")
    events.emit_once(events.Suspicion("index", f"a kernel {message}; that memory is mapped", frames.where()))
