"""Reports that a graph's runner turns a batch down, which then runs eagerly, and for decode at which line."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..inventory import hooked
from . import events, frames, hooking


def install() -> None:
    # A draft model has a runner of its own.
    hooking.wrap(hooked.DECODE_FITS, _watch, in_subclasses=True)
    hooking.wrap(hooked.PREFILL_FITS, _watch_prefill)


def _watch_prefill(can_run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not (answer := can_run(*args, **kwargs)):
        events.emit(events.PrefillGraphRefused())
    return answer


def _watch(can_run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    where = ""

    def note(frame: FrameType, event: str, value: Any) -> None:
        nonlocal where
        if event == "return" and (path := frames.in_sglang(frame.f_code.co_filename)):
            where = f"{path}:{frame.f_lineno}"

    # A traceback cannot say which `return` was taken, and the profiler's hook can.
    earlier = sys.getprofile()
    sys.setprofile(note)
    try:
        answer = can_run(*args, **kwargs)
    finally:
        sys.setprofile(earlier)
    if where and not answer:
        events.emit(events.GraphRefused(where))
    return answer
