"""Runs only each stage's first rank, as if its peers did just what it does. That is all that memory takes."""

import inspect
import os
import threading
from collections.abc import Callable
from typing import Any

from ...inventory import hooked
from ...sim.device import absent_peers
from ...trace import hooking


def install(ranks_a_stage: int, trace_dir: str) -> None:
    absent_peers.install(ranks_a_stage, os.path.join(os.path.dirname(trace_dir), "stages-meet"))
    os.environ["SGLANG_USE_MESSAGE_QUEUE_BROADCASTER"] = "0"  # It would wait for its readers.
    hooking.wrap(hooked.IS_ON_ONE_NODE, lambda _, pg, *args, **kwargs: [True] * pg.size())
    hooking.wrap(hooked.RUN_SCHEDULER, _run_if_first)
    hooking.wrap(hooked.TELL_DP_RANKS, _tell_the_first)


def _tell_the_first(tell: Callable[..., Any], controller: Any, *args: Any, **kwargs: Any) -> Any:
    """A message to a rank that is not there would block the controller for good."""
    controller.control_message_step = len(controller.workers)
    return tell(controller, *args, **kwargs)


def _run_if_first(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(run).bind(*args, **kwargs).arguments
    if not given["tp_rank"]:
        return run(*args, **kwargs)
    given["pipe_writer"].send({"status": "ready"})
    return threading.Event().wait()
