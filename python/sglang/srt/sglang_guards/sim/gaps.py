"""Keeps the simulation's own shortcomings apart from SGLang's faults."""

import itertools
import re
import sys
import traceback
from types import CodeType, FrameType, SimpleNamespace
from typing import Any, NoReturn

from ..trace import events, frames


class SimulationGap(RuntimeError):
    """The simulation cannot run an operation."""


class DeviceError(RuntimeError):
    """What a real GPU would refuse too."""


class OutOfRange(DeviceError):
    """An index or a length that would take a kernel outside its memory."""


def gap(operation: str) -> NoReturn:
    events.emit(events.Gap(operation, frames.where()))
    raise SimulationGap(f"the simulation cannot run {operation}")


# Where the kernel libraries' Python lies, and the packages that are older than SGLang pins.
library_folders: tuple[str, ...] = ()
substitutes: set[str] = set()
# These ask the driver.
_NEED_A_DEVICE = ("cutlass", "cuda", "pynvml", "ctypes", "tvm_ffi")


def misled_a_library(error: BaseException, stack: list[FrameType]) -> bool:
    """Whether others' code tripped over the simulation, rather than over SGLang's arguments."""
    module = stack[0].f_globals.get("__name__", "")
    if module.partition(".")[0] in _NEED_A_DEVICE:
        return True
    if isinstance(error, (AttributeError, TypeError, OSError)):
        # No library refuses arguments in these ways. It has met one of our objects, or misses a file.
        if any(frame.f_code.co_filename.startswith(library_folders) for frame in stack):
            return True
        if substitutes and re.search(r"^module '|keyword argument|positional argument", str(error)):
            return True
    # One of our objects was asked for something that the real one has.
    owner = sys.modules.get(type(getattr(error, "obj", None)).__module__)
    return frames.is_ours(getattr(owner, "__file__", None) or "") or f"{Unknown.__name__}'" in str(error)


class Facts(SimpleNamespace):
    """Says what the simulation knows of a real object. Asking for more is its own error."""


# SGLang functions that have read a value which no kernel computed, and where they did.
misled: dict[CodeType, str] = {}
# Attention plans a step in one function and runs it in others, so there such a read misleads them all.
_misplanned: list[str] = []
# Within a batch: the functions that a tensor is returned to whose size came from such a value.
_missized: dict[CodeType, str] = {}


def note_made_up_read() -> None:
    reader = frames.calling_frame()
    if reader and not _is_printing(reader):
        path = frames.in_sglang(reader.f_code.co_filename) or ""
        misled[reader.f_code] = where = f"{path}:{reader.f_lineno}"
        if path.startswith(frames.ATTENTION):
            _misplanned[:] = [where]


def note_made_up_size() -> None:
    if reader := frames.calling_frame():
        where = f"{frames.in_sglang(reader.f_code.co_filename)}:{reader.f_lineno}"
        _missized.update((frame.f_code, where) for frame, _ in traceback.walk_stack(reader))


def _is_printing(reader: FrameType) -> bool:
    """Printing a tensor, as into an error's message, decides nothing."""
    called = itertools.takewhile(lambda entry: entry[0] is not reader, traceback.walk_stack(sys._getframe()))
    return any(frame.f_globals.get("__name__") == "torch._tensor_str" for frame, _ in called)


def forget_plan(event: events.Event) -> None:
    if isinstance(event, events.BatchEnd):
        _misplanned.clear()
        _missized.clear()


def misleading_read(code: CodeType) -> str | None:
    """Where a value that no kernel computed was read, if that may have led this function astray."""
    in_attention = (frames.in_sglang(code.co_filename) or "").startswith(frames.ATTENTION)
    return (
        misled.get(code) or _missized.get(code) or (_misplanned[0] if in_attention and _misplanned else None)
    )


class Unknown:
    """What a call returned that was not run. Ignoring it is fine; using it is a gap."""

    def __init__(self, call: str) -> None:
        self._call = call

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        gap(f"{self._call}, whose result is needed")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __bool__ = __call__ = __getitem__ = __iter__ = __len__ = __index__ = __int__ = __float__ = _refuse
    __eq__ = __ne__ = _refuse
    __hash__ = object.__hash__
    __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __sub__ = __rsub__ = _refuse
    __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = _refuse
