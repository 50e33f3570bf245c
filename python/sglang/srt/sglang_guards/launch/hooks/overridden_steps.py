"""Makes a rank follow the check's override."""

import functools
from typing import Any

from ...common.imports import after_import
from ...trace import events, kernels, ranks
from ..step_override import StepOverride

_MIDDLE_LENGTH = 4097
_SPARE_TOKENS = 8  # SGLang lets no request fill the context to its end.


def install(trace_dir: str) -> None:
    override = functools.partial(StepOverride.read, trace_dir)

    def hold_back(runner: Any, method: str = "can_run_graph") -> None:
        if can_run := vars(runner).get(method):
            setattr(
                runner,
                method,
                lambda *args, **kwargs: StepOverride.EAGER not in override() and can_run(*args, **kwargs),
            )

    ranks.for_decode_graph_runners(hold_back)
    after_import(
        ranks.DECODE_GRAPH_RUNNER, lambda module: _list_captured_kernels(module.DecodeCudaGraphRunner)
    )
    # The ranks vote on this answer before they pad their batches.
    after_import(
        f"{ranks.GRAPH_RUNNERS}.prefill_cuda_graph_runner",
        lambda module: hold_back(module.PrefillCudaGraphRunner, "can_replay_locally"),
    )
    after_import(ranks.MODEL_RUNNER, lambda module: _override_steps(module.ModelRunner, override))


def _list_captured_kernels(runner: Any) -> None:
    capture = runner.capture

    @functools.wraps(capture)
    def capture_and_list(*args: Any, **kwargs: Any) -> Any:
        with kernels.listed():
            return capture(*args, **kwargs)

    runner.capture = capture_and_list


def _override_steps(runner: Any, override: Any) -> None:
    forward, lengths = runner.forward, list[int]()

    @functools.wraps(forward)
    def overridden(self: Any, forward_batch: Any, *args: Any, **kwargs: Any) -> Any:
        mode = forward_batch.forward_mode.name
        if mode == "EXTEND":
            longest = self.model_config.context_len - _SPARE_TOKENS
            lengths[:] = [0, min(_MIDDLE_LENGTH, longest // 2), longest]
        if mode != "DECODE" or not lengths or StepOverride.STRETCH not in override():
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
