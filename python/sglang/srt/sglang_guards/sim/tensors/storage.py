"""Device memory: ordinary tensors that torch takes for CUDA ones, over host pages.

A large block is mapped but never touched, so weights and KV pools take address space only.
"""

import ctypes
import enum
import mmap
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
_MAP_FROM_BYTES = 1 << 17
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
# DLTensor starts with the data pointer, then the device's type and index.
_DEVICE_OFFSET = ctypes.sizeof(ctypes.c_void_p)
_DL_CPU, _DL_CUDA = 1, 2
_HOST = torch.device("cpu")
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Current(threading.local):
    device = 0


current = _Current()
on_new_block: list[Callable[[Any], None]] = []


class Contents(enum.Enum):
    """What is known of the values in a block."""

    BLANK = enum.auto()  # allocated and not written yet
    ZEROS = enum.auto()
    REAL = enum.auto()  # what a GPU would hold
    MADE_UP = enum.auto()  # left by something that was not computed


def contents(tensor: torch.Tensor) -> Contents:
    return getattr(tensor.untyped_storage(), "contents", Contents.REAL)


def mark(tensor: torch.Tensor, state: Contents) -> torch.Tensor:
    tensor.untyped_storage().contents = state  # type: ignore[attr-defined]
    return tensor


def fills_block(tensor: torch.Tensor) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes()


def on_device(values: Iterable[Any]) -> list[torch.Tensor]:
    """The device tensors among a call's arguments."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.is_cuda:
                found.append(value)
        elif isinstance(value, (list, tuple)):
            found += on_device(value)
        elif type(value).__name__ == "TensorDescriptor":  # Triton's.
            found += on_device([value.base])
    return found


def any_made_up(tensors: Iterable[torch.Tensor]) -> bool:
    return any(contents(tensor) is Contents.MADE_UP for tensor in tensors)


def _relabel(tensor: torch.Tensor, device_type: int, index: int) -> torch.Tensor:
    capsule = torch._C._to_dlpack(tensor)
    device = (ctypes.c_int32 * 2).from_address(_open_capsule(capsule, b"dltensor") + _DEVICE_OFFSET)
    device[0], device[1] = device_type, index
    return torch._C._from_dlpack(capsule)


def host_view(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as a CPU tensor."""
    return _relabel(tensor, _DL_CPU, 0) if tensor.is_cuda else tensor


def to_host(value: Any) -> Any:
    """A call's arguments, with a host view for each tensor."""
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(to_host, value))
    if isinstance(value, dict):
        return {key: to_host(item) for key, item in value.items()}
    return host_view(value) if isinstance(value, torch.Tensor) else value


def device_view(tensor: torch.Tensor, index: int) -> torch.Tensor:
    """Every block of device memory comes into being here."""
    view = _relabel(tensor, _DL_CUDA, index)
    for listener in on_new_block:
        listener(view.untyped_storage())
    return view


def index_of(device: torch.device | None) -> int:
    return current.device if device is None or device.index is None else device.index


def allocate(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, index: int) -> torch.Tensor:
    """A blank tensor. It reads as zeros."""
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    size = span * dtype.itemsize
    if size < _MAP_FROM_BYTES:
        block = torch._C._VariableFunctions.empty_strided(shape, strides, dtype=dtype, device=_HOST)
        ctypes.memset(block.data_ptr(), 0, size)
    else:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        block = torch.frombuffer(pages, dtype=dtype).as_strided(shape, strides)
    return mark(device_view(block, index), Contents.BLANK)


def made_up(like: torch.Tensor, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """The result of a kernel that was not run: on the device of `like`, and by default of its shape."""
    return mark(like.new_empty(shape or like.shape, dtype=dtype), Contents.MADE_UP)
