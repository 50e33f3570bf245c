"""Puts several real ranks on one card."""

import functools
import inspect
import os
from typing import Any

from ...trace import hooking
from ...trace.ranks import SCHEDULER


def install(cards: int) -> None:
    # NCCL refuses two ranks of one host on one card, so each poses as a host of its own.
    os.environ["NCCL_HOSTID"] = f"rank-{os.getpid()}"

    def fold(module: Any) -> None:
        run = module.run_scheduler_process

        @functools.wraps(run)
        def run_on_shared_card(*args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(run).bind(*args, **kwargs)
            call.arguments["gpu_id"] %= cards
            return run(*call.args, **call.kwargs)

        module.run_scheduler_process = run_on_shared_card

    hooking.hook(SCHEDULER, fold, "run_scheduler_process")
