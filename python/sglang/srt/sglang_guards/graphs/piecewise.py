"""A decode graph that leaves attention out. Each replay runs attention as an eager step would.

It is SGLang's full-graph backend with a breakable capture. SGLang's own breakable backend would not do: it
cannot return logits, and it sends models down their prefill paths.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from sglang.srt.layers.attention.base_attn_backend import SharedReadEnds
from sglang.srt.model_executor.runner_backend.full_cuda_graph_backend import FullCudaGraphBackend
from sglang.srt.model_executor.runner_backend_utils.breakable_cuda_graph import (
    BreakableCUDAGraph,
    BreakableCUDAGraphCapture,
    eager_on_graph,
)
from sglang.srt.model_executor.runner_utils.pool import graph_pool_capture_scope

from .rehearsal import Rehearsal, replaced


def _nothing(*args: Any, **kwargs: Any) -> None: ...


class PiecewiseBackend(FullCudaGraphBackend):  # type: ignore[misc]
    def __init__(self, runner: Any, give_up: Callable[[str], None], obstacle: str | None) -> None:
        """If there is an obstacle, or one turns up, nothing is captured and `give_up` is told of it."""
        super().__init__(runner)
        self._runner, self._give_up = runner, give_up
        self.rehearsal = Rehearsal(obstacle)
        self._batch: Any = None  # The real one, during a replay.
        self._rows = 0
        # Eager attention may read the scheduler's buffers until the step ends.
        runner._resolve_shared_read_ends = lambda *args: SharedReadEnds.UNKNOWN

    def capture_one(
        self,
        shape_key: Any,
        forward_fn: Callable[[], Any],
        capture_inputs: Any = None,
        post_warmup_hook: Callable[[], None] | None = None,
    ) -> None:
        attention, rehearsal = self._runner.attn_backend, self.rehearsal
        # Whatever compiles or allocates on first use must have done so before the capture.
        for _ in range(0 if rehearsal.obstacle else 2):
            self._device_module.synchronize()
            self._tp_group.barrier()
            rehearsal.run(attention, forward_fn, shape_key.size)
            (post_warmup_hook or _nothing)()
        if rehearsal.obstacle:
            self._give_up(rehearsal.obstacle)
            return
        outputs, attend = iter(rehearsal.outputs), eager_on_graph(True)(self._attend)

        def leave_out(
            q: Any, k: Any, v: Any, layer: Any, forward_batch: Any, *args: Any, **kwargs: Any
        ) -> Any:
            shape, dtype = next(outputs)
            output = q.new_empty(shape, dtype=dtype)
            attend(output, q, k, v, layer, *args, **kwargs)
            return output

        graph = BreakableCUDAGraph()
        with (
            replaced(attention, forward=leave_out, init_forward_metadata_in_graph=_nothing),
            graph_pool_capture_scope(),
            BreakableCUDAGraphCapture(cuda_graph=graph, pool=self._pool, stream=self._capture_stream),
        ):
            self._outputs[shape_key] = forward_fn()
        self._graphs[shape_key] = graph

    def _attend(self, output: Any, q: Any, k: Any, v: Any, layer: Any, *args: Any, **kwargs: Any) -> None:
        if self._batch is None:  # Some releases call a break as they capture it.
            return
        rows = self._rows
        if rows < output.shape[0]:
            # What the pool last held there could be NaN, which the experts' router would choke on.
            output[rows:].zero_()
            if not rows:
                return
            output, q, k, v = (None if each is None else each[:rows] for each in (output, q, k, v))
            kwargs = {
                name: value[:rows] if torch.is_tensor(value) and name not in self.rehearsal.whole else value
                for name, value in kwargs.items()
            }
        result = self._runner.attn_backend.forward(q, k, v, layer, self._batch, *args, **kwargs)
        output.copy_(result if result.shape == output.shape else result.view(output.shape))

    @contextlib.contextmanager
    def replay_session(self) -> Iterator[None]:
        # The runner would prepare the metadata of a full graph, which nothing here reads.
        with replaced(self._runner.attn_backend, init_forward_metadata_out_graph=_nothing):
            yield

    def replay(self, shape_key: Any, static_forward_batch: Any, **kwargs: Any) -> Any:
        attention, batch = self._runner.attn_backend, static_forward_batch
        self._batch, self._rows = batch, 0 if batch.forward_mode.is_idle() else batch.batch_size
        try:
            if self._rows:
                with replaced(attention, init_forward_metadata_out_graph=None):
                    attention.init_forward_metadata(batch)
            return super().replay(shape_key, batch, **kwargs)
        finally:
            self._batch = None

    def cleanup(self) -> None:
        self._graphs.clear()  # A breakable graph has no `reset`.
        super().cleanup()
