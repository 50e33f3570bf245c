"""Adds a scheduler's patches to its entry in `/server_info`."""

from __future__ import annotations

import functools
from typing import Any

from .hooks import SERVER_INFO


def install(module: Any) -> None:
    get_internal_state = module.Scheduler.get_internal_state

    @functools.wraps(get_internal_state)
    def with_patches(scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        from .manifest import manifest

        reply = get_internal_state(scheduler, *args, **kwargs)
        try:
            reply.internal_state["sglang_guards"] = manifest() | _decode_graph(scheduler)
        except (AttributeError, TypeError) as error:
            SERVER_INFO.give_up(repr(error))
        return reply

    module.Scheduler.get_internal_state = with_patches


def _decode_graph(scheduler: Any) -> dict[str, Any]:
    """What became of piecewise decode, which SGLang's settings do not tell. Its code may be a branch's."""
    path = ("tp_worker", "model_runner", "decode_cuda_graph_runner", "backend")
    backend = functools.reduce(lambda holder, name: getattr(holder, name, None), path, scheduler)
    if not hasattr(backend, "rehearsal"):
        return {}
    if backend.rehearsal.obstacle:
        return {"decode_graph": "disabled"}
    return {"decode_graph": "piecewise", "decode_graph_steps": dict(getattr(backend, "steps", {}))}
