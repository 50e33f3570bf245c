"""What CUDA and torch refuse while a graph is being captured, in their words."""

import functools
import sys
import threading
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from .. import gaps

_PAGEABLE = (
    "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU tensor is pinned."
    " Please use tensor.pin_memory() or allocate the tensor with pin_memory=True."
)
_SIMULATION = Path(__file__).parents[1]
# Frames that only carry a call out: torch's, and those of ours that stand for torch or list its calls.
_CARRIERS = (
    *torch.__path__,
    *(str(_SIMULATION / name) for name in ("tensors/operators.py", "device/runtime.py", "device/streams.py")),
    str(_SIMULATION.with_name("trace") / "kernels.py"),
    __file__,
)
_CHECKERS = tuple(str(_SIMULATION.with_name(name)) for name in ("sim", "trace", "launch"))


class _UnderWay(threading.local):
    graph: Any = None


under_way = _UnderWay()
_registered: list[range] = []
_compiled: set[CodeType | None] = set()


def install() -> None:
    """The compiler is off here. On a GPU it turns what such a function does on the host into kernels."""
    compile_it = torch.compile

    @functools.wraps(compile_it)
    def note(model: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(note, **options)
        _compiled.add(getattr(getattr(model, "forward", model), "__code__", None))
        return compile_it(model, **options)

    torch.compile = note


def pin(tensor: torch.Tensor) -> torch.Tensor:
    tensor.untyped_storage().is_page_locked = True  # type: ignore[attr-defined]
    return tensor


def register(address: int, size: int, flags: int) -> int:
    _registered.append(range(address, address + size))
    return 0


def wait(what: str = "") -> None:
    """For anything that has the host wait for the device."""
    _refuse(f"CUDA error: operation not permitted {f'on {what}' if what else 'when stream is capturing'}")


def copy(on_host: torch.Tensor, non_blocking: bool) -> None:
    """For a copy between this tensor and the device."""
    if under_way.graph is None or not on_host.numel():
        return
    is_pinned = hasattr(on_host.untyped_storage(), "is_page_locked")
    if not (is_pinned or any(on_host.data_ptr() in span for span in _registered)):
        _refuse(_PAGEABLE)
    elif not non_blocking:
        wait()


def _refuse(words: str) -> None:
    if under_way.graph is None:
        return
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_CARRIERS):
        frame = frame.f_back
    if not frame or frame.f_code.co_filename.startswith(_CHECKERS):
        return
    while frame and frame.f_code not in _compiled:
        frame = frame.f_back
    if not frame:
        raise gaps.DeviceError(words)
