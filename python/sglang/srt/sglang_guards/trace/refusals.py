"""Reports the line at which a decode graph's runner turns a batch down, which then runs eagerly."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import events, frames, ranks


def install() -> None:
    ranks.for_decode_graph_runners(_watch)


def _watch(runner: Any) -> None:
    if can_run := vars(runner).get("can_run_graph"):
        runner.can_run_graph = _watched(can_run)


def _watched(can_run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(can_run)
    def watched(*args: Any, **kwargs: Any) -> Any:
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

    return watched
