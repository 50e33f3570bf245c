"""On real GPUs, fills pad rows with values that no real row would survive meeting."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ...inventory import hooked
from ...trace import events, hooking, ranks
from ..step_override import StepOverride
from .arrivals import gate

# The second is close to the largest FP16 number.
_FILLS = {StepOverride.NAN_PADDING: float("nan"), StepOverride.HUGE_PADDING: 6e4}


@dataclass
class _Step:
    batch: Any
    tokens: int
    fill: float
    is_due: bool = True


_steps: list[_Step] = []  # The one under way, if its pad rows are to be filled.


def install() -> None:
    hooking.wrap(hooked.FORWARD, _step)
    hooking.wrap(hooked.EMBEDDING, _fill)
    # Quantising turns NaN into a number, so each attention's output projection is filled anew.
    hooking.wrap(hooked.ATTENTION_LAYER, _attend)
    hooking.wrap(hooked.ROW_PARALLEL, _fill)


def _step(forward: Callable[..., Any], model_runner: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
    fills = (
        fill for flag, fill in _FILLS.items() if flag in gate.override and not model_runner.is_draft_worker
    )
    _steps[:] = [_Step(batch, ranks.real_tokens(batch), fill) for fill in fills]
    try:
        return forward(model_runner, batch, *args, **kwargs)
    finally:
        _steps.clear()


def _attend(attend: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    for step in _steps:
        step.is_due = step.batch.tbo_children is None  # Half a batch has its pad rows elsewhere.
    return attend(*args, **kwargs)


def _fill(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = forward(*args, **kwargs)
    rows = result[0] if isinstance(result, tuple) else result  # A linear layer also returns its bias.
    for step in _steps:
        is_due, step.is_due = step.is_due, False
        if is_due and isinstance(rows, torch.Tensor) and len(rows) == len(step.batch.input_ids):
            rows[step.tokens :] = step.fill
            if step.tokens < len(rows):
                events.emit_once(events.PadRowsMarked(), key="")
    return result
