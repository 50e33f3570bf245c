"""Guards the eager forward step of a rank that has no request."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any


class IdleStepError(RuntimeError):
    """A forward step failed on a rank that had no request. The cause is chained."""


def guard_idle_step(execute: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates `EagerRunner.execute`."""

    @functools.wraps(execute)
    def guarded(self: Any, forward_batch: Any, *args: Any, **kwargs: Any) -> Any:
        kind = _idle_kind(forward_batch)
        if kind is None:
            return execute(self, forward_batch, *args, **kwargs)
        from .empty_launches import skip_empty_launches

        try:
            with skip_empty_launches():
                return execute(self, forward_batch, *args, **kwargs)
        except Exception as error:
            raise IdleStepError(
                f"{_rank()} failed in an idle step ({kind}; {_token_counts(forward_batch)}): "
                f"{type(error).__name__}: {error}"
            ) from error

    return guarded


def _idle_kind(batch: Any) -> str | None:
    """How this batch is idle, or None if it has real tokens."""
    forward_mode = batch.forward_mode
    rows = None if batch.input_ids is None else batch.input_ids.shape[0]
    if forward_mode.is_idle():
        return f"IDLE batch padded to {rows} rows" if rows else "zero-row IDLE batch"
    original_forward_mode = getattr(batch, "_original_forward_mode", None)
    if original_forward_mode is not None and original_forward_mode.is_idle():
        return f"IDLE batch rewritten to {forward_mode.name} with {rows} rows"
    return f"empty {forward_mode.name} batch" if rows == 0 else None


def _token_counts(batch: Any) -> str:
    padded = getattr(batch, "global_num_tokens_cpu", None)
    real = getattr(batch, "original_global_num_tokens_cpu", None) or padded
    # With all-to-all experts, SGLang hands a batch its own count only.
    if not real or len(real) == 1:
        return "its peers' token counts are not in the batch"
    return f"tokens by DP rank {list(real)}" + (f", padded to {padded}" if padded and padded != real else "")


def _rank() -> str:
    import torch.distributed as dist

    name = f"rank {dist.get_rank() if dist.is_initialized() else 0}"
    # Nothing that goes wrong here may hide the step's own error.
    with contextlib.suppress(Exception):
        from sglang.srt.runtime_context import get_parallel

        name += f" (DP rank {get_parallel().attn_dp_rank})"
    return name
