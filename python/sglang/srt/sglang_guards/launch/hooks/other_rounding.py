"""On real GPUs, rounds the layers' sums as another layout might, to show how far that moves this model."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from ...inventory import hooked
from ...trace import hooking
from ..step_override import StepOverride
from .arrivals import gate

# Adding up the ranks' terms in BF16 is off by about one of its steps.
_RELATIVE_ERROR = 2.0**-8
_seeds = itertools.count()  # Ranks that hold copies of a sum have to disturb them alike.


def install() -> None:
    hooking.wrap(hooked.ROW_PARALLEL, _disturb)
    hooking.wrap(hooked.EXPERTS, _disturb)


def _disturb(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = forward(*args, **kwargs)
    rows = result[0] if isinstance(result, tuple) else result  # A linear layer also returns its bias.
    if StepOverride.OTHER_ROUNDING in gate.override and isinstance(rows, torch.Tensor):
        generator = torch.Generator(rows.device).manual_seed(next(_seeds))
        factors = torch.empty_like(rows, dtype=torch.float32).normal_(1, _RELATIVE_ERROR, generator=generator)
        rows.mul_(factors)
    return result
