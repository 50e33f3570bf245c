"""An idle eager step survives a TileLang kernel with an empty grid, and explains any other failure."""

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch


def probe(*targets: str) -> None:
    from sglang.kernels.ops.layernorm.mhc import hc_split_sinkhorn_kernel
    from sglang.srt.model_executor.forward_batch_info import ForwardMode
    from sglang.srt.model_executor.runner.eager_runner import EagerRunner

    class Runner(EagerRunner):  # type: ignore[misc]
        """The real dispatch, with a function in place of the model."""

        model_context = contextlib.nullcontext

        def __init__(self, model: Callable[[], Any]) -> None:
            self._execute_idle = self._execute_decode = self._execute_extend = lambda *args, **kwargs: model()

    def step(model: Callable[[], Any], mode: ForwardMode, rows: int, was: ForwardMode | None = None) -> Any:
        """The step's result, or the error that it raised."""
        batch = SimpleNamespace(
            forward_mode=mode,
            _original_forward_mode=was,
            input_ids=torch.zeros(rows, dtype=torch.int64, device="cuda"),
            original_global_num_tokens_cpu=[0, 9],
            global_num_tokens_cpu=[rows, 10],
        )
        try:
            return Runner(model).execute(batch)
        except Exception as error:
            return error

    def unguarded_kernel() -> str:
        shapes = ((0, 24), (3,), (24,), (0, 4), (0, 4), (0, 4, 4))
        hc_split_sinkhorn_kernel(4, 20, 1e-6)(*(torch.zeros(shape, device="cuda") for shape in shapes))
        return "survived"

    cause = ValueError("the model failed")

    def failing_model() -> None:
        raise cause

    for kind, *batch in (
        ("zero-row IDLE", ForwardMode.IDLE, 0),
        ("padded to 2 rows", ForwardMode.IDLE, 2),
        ("rewritten to EXTEND", ForwardMode.EXTEND, 2, ForwardMode.IDLE),
        ("rewritten to TARGET_VERIFY", ForwardMode.TARGET_VERIFY, 2, ForwardMode.IDLE),
        ("empty DECODE", ForwardMode.DECODE, 0),
    ):
        result = step(unguarded_kernel, *batch)
        assert result == "survived", f"{kind}: {result}"
        error = step(failing_model, *batch)
        assert error.__cause__ is cause, f"{kind}: {error!r}"
        assert all(part in str(error) for part in ("rank 0", kind, "[0, 9]", str(cause))), str(error)

    # In a busy step an empty grid is a real bug, and errors pass through as they are.
    assert isinstance(step(unguarded_kernel, ForwardMode.DECODE, 2), Exception)
    assert step(failing_model, ForwardMode.DECODE, 2) is cause
