"""Adds a scheduler's patches to its entry in `/server_info`."""

from __future__ import annotations

import functools
from typing import Any

from .hooks import SERVER_INFO


def install(module: Any) -> None:
    get_internal_state = module.Scheduler.get_internal_state

    @functools.wraps(get_internal_state)
    def with_patches(*args: Any, **kwargs: Any) -> Any:
        from ..graphs.choice import outcome
        from .manifest import manifest

        reply = get_internal_state(*args, **kwargs)
        try:
            reply.internal_state["sglang_guards"] = manifest() | outcome
        except (AttributeError, TypeError) as error:
            SERVER_INFO.give_up(repr(error))
        return reply

    module.Scheduler.get_internal_state = with_patches
