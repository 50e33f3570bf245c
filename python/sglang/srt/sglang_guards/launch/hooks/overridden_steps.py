"""Makes a rank run its steps as the check's `StepOverride` says."""

from collections.abc import Callable
from typing import Any

from ...inventory import hooked
from ...trace import events, hooking, kernels, ranks
from ..step_override import StepOverride
from .arrivals import gate

_MIDDLE_LENGTH = 4097
_SPARE_TOKENS = 8  # SGLang lets no request fill the context to its end.
_lengths: list[int] = []  # For the coming decode steps.


def install() -> None:
    ranks.is_kept_eager = lambda: StepOverride.EAGER in gate.override
    hooking.wrap(hooked.DECODE_FITS, _unless_eager, in_subclasses=True)
    hooking.wrap(hooked.DECODE_CAPTURE, _list_kernels)
    hooking.wrap(hooked.HAS_ROOM_TO_DECODE, _seem_full)
    # The ranks vote on this answer before they pad their batches.
    hooking.wrap(hooked.PREFILL_FITS, _unless_eager)
    hooking.wrap(hooked.FORWARD, _step)


def _unless_eager(can_run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return StepOverride.EAGER not in gate.override and can_run(*args, **kwargs)


def _seem_full(has_room: Callable[..., Any], schedule_batch: Any, *args: Any, **kwargs: Any) -> Any:
    if StepOverride.RETRACT in gate.override and len(schedule_batch.reqs) > 1:
        gate.override &= ~StepOverride.RETRACT
        events.emit_once(events.Feature("retraction"), key="retraction")
        return False
    return has_room(schedule_batch, *args, **kwargs)


def _list_kernels(capture: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with kernels.listed():
        return capture(*args, **kwargs)


def _step(
    forward: Callable[..., Any], model_runner: Any, forward_batch: Any, *args: Any, **kwargs: Any
) -> Any:
    mode = forward_batch.forward_mode.name
    if mode == "EXTEND":
        longest = model_runner.model_config.context_len - _SPARE_TOKENS
        _lengths[:] = gate.lengths or [0, min(_MIDDLE_LENGTH, longest // 2), longest]
    if mode != "DECODE" or not _lengths or StepOverride.STRETCH not in gate.override:
        return forward(model_runner, forward_batch, *args, **kwargs)
    events.emit(events.Stretched(_stretch(forward_batch, _lengths.pop(0))))
    with kernels.listed():
        return forward(model_runner, forward_batch, *args, **kwargs)


def _stretch(batch: Any, length: int) -> int:
    """The tokens that this adds read whatever their rows of the page table last held, which is harmless."""
    actual = int(batch.seq_lens.max())
    more = max(0, length - actual)
    for name in (
        *("seq_lens", "seq_lens_cpu", "orig_seq_lens", "positions", "mrope_positions"),
        *("seq_lens_sum", "max_seq_len_host"),
    ):
        if (value := getattr(batch, name, None)) is not None:
            # Not in place: the scheduler holds the same tensors.
            setattr(batch, name, value + more * (batch.batch_size if name == "seq_lens_sum" else 1))
    return actual + more
