"""Keeps a kernel that Triton's interpreter runs inside its tensors.

The interpreter follows raw addresses, and an index that the simulation got wrong would corrupt the heap.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ..device import nvlink

logger = logging.getLogger(__name__)

# The builder's methods that touch memory, with the positions of their pointers and their mask.
_ACCESSES = {
    "create_masked_load": (0, 1),
    "create_masked_store": (0, 2),
    "create_atomic_cas": (0, None),
    "create_atomic_rmw": (1, 3),
}


class _Running(threading.local):
    kernel = ""
    blocks: list[range] | None = None


_running = _Running()


def install(interpreter: Any) -> None:
    builder = interpreter.InterpreterBuilder
    for name, positions in _ACCESSES.items():
        setattr(builder, name, _checked(getattr(builder, name), *positions))
    to_pointer = builder.create_int_to_ptr

    def leave_the_arguments(builder: Any, addresses: Any, pointer: Any) -> Any:
        if pointer.scalar.element_ty.is_floating():
            raise NotImplementedError("kernels on floats are not run")
        if (addresses.data.astype("uint64") >= nvlink.FIRST_ADDRESS).any():
            raise IndexError("the address is a peer's")  # The kernel would wait for that peer for good.
        _running.blocks = None  # A table of addresses leads to tensors that the launch does not name.
        return to_pointer(builder, addresses, pointer)

    builder.create_int_to_ptr = leave_the_arguments


@contextlib.contextmanager
def within(kernel: str, arguments: Iterable[Any]) -> Iterator[None]:
    _running.kernel, _running.blocks = kernel, list(_blocks(arguments))
    try:
        yield
    finally:
        _running.blocks = None


def _blocks(arguments: Iterable[Any]) -> Iterator[range]:
    for value in arguments:
        if isinstance(value, torch.Tensor):
            storage = value.untyped_storage()
            yield range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        elif isinstance(value, (list, tuple)):
            yield from _blocks(value)


def _checked(access: Callable[..., Any], pointers_at: int, mask_at: int | None) -> Callable[..., Any]:
    def checked(builder: Any, *args: Any) -> Any:
        if _running.blocks is not None:
            addresses = args[pointers_at].data
            used = addresses if mask_at is None else addresses[args[mask_at].data.astype(bool)]
            if not _all_inside(used, _running.blocks):
                logger.warning("The simulation stopped %s, which left its tensors.", _running.kernel)
                raise IndexError("the address is in none of the kernel's tensors")
        return access(builder, *args)

    return checked


def _all_inside(addresses: Any, blocks: list[range]) -> bool:
    while addresses.size:
        first = int(addresses.min())
        block = next((block for block in blocks if first in block), None)
        if block is None:
            return False
        addresses = addresses[addresses >= block.stop]
    return True
