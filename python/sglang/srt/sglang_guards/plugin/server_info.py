"""Adds a scheduler's patches to its entry in `/server_info`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..common.messages import warn_once
from .manifest import manifest

LOSS = "/server_info will not list the patches"


def list_patches(get_internal_state: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(get_internal_state)
    def with_patches(scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        state_reply = get_internal_state(scheduler, *args, **kwargs)
        try:
            state_reply.internal_state["sglang_guards"] = manifest() | _decode_graph(scheduler)
        except (AttributeError, TypeError) as error:
            warn_once(f"{LOSS}: {error!r}")
        return state_reply

    return with_patches


def _decode_graph(scheduler: Any) -> dict[str, Any]:
    """What became of piecewise decode, which SGLang's settings do not tell. Its code may be a branch's."""
    try:
        piecewise = scheduler.tp_worker.model_runner.decode_cuda_graph_runner.backend
        obstacle = piecewise.rehearsal.obstacle
    except AttributeError:  # It has no decode graphs, or SGLang's own.
        return {}
    if obstacle:
        return {"decode_graph": "disabled"}
    return {"decode_graph": "piecewise", "decode_graph_steps": dict(piecewise.steps)}
