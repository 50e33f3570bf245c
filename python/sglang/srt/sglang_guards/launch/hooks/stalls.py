"""Says where a rank stands once it has stood still for a second, through whichever API it waits."""

import linecache
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch.distributed as dist

from ...inventory import hooked
from ...trace import events, frames, hooking

_SECONDS = 1
# SGLang's queue and its exchange in shared memory wait by spinning.
_COMMUNICATION = re.compile(
    r"/torch/distributed/|/device_communicators/shm_broadcast\.py|/shm_tag_exchange\.py"
)
_WAITS_FOR_WORK = re.compile(r"\.wait\(\)")


def install() -> None:
    hooking.wrap(hooked.RUN_SCHEDULER, _watched)


def _watched(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    threading.Thread(target=_watch, args=(threading.get_ident(),), daemon=True).start()
    return run(*args, **kwargs)


def _watch(thread: int) -> None:
    last, is_told = None, False
    while True:
        time.sleep(_SECONDS)
        stack = [frame for frame, _ in traceback.walk_stack(sys._current_frames()[thread])]
        call = next(
            (frame for frame in reversed(stack) if _COMMUNICATION.search(frame.f_code.co_filename)), None
        )
        # Holding the frame keeps a later call from getting the same one.
        position = (call, 0) if call else (stack[0], stack[0].f_lasti)
        if position == last and not is_told:
            events.emit(_describe(stack, call))
        elif position != last and is_told:
            events.emit(events.Resumed())
        last, is_told = position, position == last


def _describe(stack: list[FrameType], call: FrameType | None) -> events.Stalled:
    place = frames.calling_frame(start=call.f_back if call else stack[0])
    where = f"{frames.in_sglang(place.f_code.co_filename)}:{place.f_lineno}" if place else ""
    if call is None:
        line = linecache.getline(stack[0].f_code.co_filename, stack[0].f_lineno)
        waits = _WAITS_FOR_WORK.search(line) and "threading" not in stack[0].f_code.co_filename
        return events.Stalled(where, "a collective" if waits else None, "")
    inner = [frame for frame in stack[: stack.index(call) + 1] if frame.f_code.co_name != "wrapper"] or [call]
    groups = (frames.locals_of(frame).get("group") for frame in inner)
    group = next((each for each in groups if isinstance(each, dist.ProcessGroup)), None)
    return events.Stalled(where, inner[-1].f_code.co_name, group.group_name if group else "")
