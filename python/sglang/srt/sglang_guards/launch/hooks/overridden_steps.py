"""Makes a rank run its steps as the check's `StepOverride` says."""

import functools
from collections.abc import Callable
from typing import Any

from ...trace import events, hooking, kernels, ranks
from ..step_override import StepOverride
from .arrivals import gate

_MIDDLE_LENGTH = 4097
_SPARE_TOKENS = 8  # SGLang lets no request fill the context to its end.


def install() -> None:
    def unless_eager(can_run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return StepOverride.EAGER not in gate.override and can_run(*args, **kwargs)

    def hold_back(runner: Any) -> None:
        if can_run := vars(runner).get("can_run_graph"):  # Otherwise it inherits one that is held back.
            runner.can_run_graph = lambda *args, **kwargs: unless_eager(can_run, *args, **kwargs)

    ranks.is_kept_eager = lambda: StepOverride.EAGER in gate.override
    ranks.for_decode_graph_runners(hold_back)
    hooking.wrap(ranks.DECODE_GRAPH_RUNNER, "DecodeCudaGraphRunner.capture", _list_kernels)
    hooking.wrap("sglang.srt.managers.schedule_batch", "ScheduleBatch.check_decode_mem", _seem_full)
    # The ranks vote on this answer before they pad their batches.
    hooking.wrap(ranks.PREFILL_GRAPH_RUNNER, "PrefillCudaGraphRunner.can_replay_locally", unless_eager)
    hooking.hook(
        ranks.MODEL_RUNNER,
        lambda module: _override_steps(module.ModelRunner),
        "ModelRunner.forward",
    )


def _seem_full(has_room: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
    if StepOverride.RETRACT in gate.override and len(batch.reqs) > 1:
        gate.override &= ~StepOverride.RETRACT
        events.emit_once(events.Feature("retraction"), key="retraction")
        return False
    return has_room(batch, *args, **kwargs)


def _list_kernels(capture: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with kernels.listed():
        return capture(*args, **kwargs)


def _override_steps(runner: Any) -> None:
    forward, lengths = runner.forward, list[int]()

    @functools.wraps(forward)
    def overridden(self: Any, forward_batch: Any, *args: Any, **kwargs: Any) -> Any:
        mode = forward_batch.forward_mode.name
        if mode == "EXTEND":
            longest = self.model_config.context_len - _SPARE_TOKENS
            lengths[:] = gate.lengths or [0, min(_MIDDLE_LENGTH, longest // 2), longest]
        if mode != "DECODE" or not lengths or StepOverride.STRETCH not in gate.override:
            return forward(self, forward_batch, *args, **kwargs)
        events.emit(events.Stretched(_stretch(forward_batch, lengths.pop(0))))
        with kernels.listed():
            return forward(self, forward_batch, *args, **kwargs)

    runner.forward = overridden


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
