"""On real GPUs, fills pad rows with values that no real row would survive meeting."""

from collections.abc import Callable
from typing import Any

from ...trace import events, hooking, ranks
from ..step_override import StepOverride
from .arrivals import gate

# The second is close to the largest FP16 number.
_FILLS = {StepOverride.NAN_PADDING: float("nan"), StepOverride.HUGE_PADDING: 6e4}
_due: list[tuple[Any, int, float]] = []  # The step's batch, its real tokens and the fill.


def install() -> None:
    hooking.wrap(ranks.MODEL_RUNNER, "ModelRunner.forward", _step)
    hooking.wrap(*ranks.EMBEDDING, _embed)


def _step(forward: Callable[..., Any], runner: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
    tokens = ranks.real_tokens(batch)
    fills = (fill for flag, fill in _FILLS.items() if flag in gate.override and not runner.is_draft_worker)
    _due[:] = [(batch, tokens, fill) for fill in fills]
    try:
        return forward(runner, batch, *args, **kwargs)
    finally:
        _due.clear()


def _embed(embed: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
    rows = embed(layer, *args, **kwargs)
    if _due and len(rows) == len(_due[0][0].input_ids):
        _, tokens, fill = _due.pop()
        rows[tokens:] = fill
        if tokens < len(rows):
            events.emit_once(events.PadRowsMarked(), key="")
    return rows
