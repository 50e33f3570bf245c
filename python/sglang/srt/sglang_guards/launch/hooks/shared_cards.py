"""Puts several real ranks on one card."""

import inspect
import os
from collections.abc import Callable
from typing import Any

from ...inventory import hooked
from ...trace import hooking


def install(cards: int) -> None:
    # NCCL refuses two ranks of one host on one card, so each poses as a host of its own.
    os.environ["NCCL_HOSTID"] = f"rank-{os.getpid()}"

    def run_on_shared_card(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(run).bind(*args, **kwargs)
        call.arguments["gpu_id"] %= cards
        return run(*call.args, **call.kwargs)

    hooking.wrap(hooked.RUN_SCHEDULER, run_on_shared_card)
