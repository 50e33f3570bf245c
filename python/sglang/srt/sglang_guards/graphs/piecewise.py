"""A graph backend that leaves attention out of the decode graph, in every step or in those that need it.

It extends SGLang's full-graph backend. SGLang's own breakable backend would not do: it cannot return logits,
and it sends models down their prefill paths.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from sglang.srt.layers.attention.base_attn_backend import SharedReadEnds
from sglang.srt.model_executor.runner_backend.full_cuda_graph_backend import FullCudaGraphBackend
from sglang.srt.model_executor.runner_utils.pool import graph_pool_capture_scope

from . import shared_metadata
from .calls import attention_in
from .flashinfer_decode import FlashInferDecode
from .own_metadata import OwnMetadataGraph
from .rehearsal import Rehearsal
from .segments import Segments
from .step_choice import fits_full_graph


class _InPieces(NamedTuple):
    """The key of a shape's piecewise graph. Its full graph, if it has one, is under the shape's own key."""

    shape_key: Any


def _nothing(*args: Any, **kwargs: Any) -> None: ...


class PiecewiseBackend(FullCudaGraphBackend):  # type: ignore[misc]
    def __init__(
        self, runner: Any, give_up: Callable[[str], None], obstacle: str | None, full_lengths: range | None
    ) -> None:
        """If there is an obstacle, or one turns up, nothing is captured and `give_up` is told of it.

        A step whose longest request has one of the `full_lengths` replays a full graph.
        """
        super().__init__(runner)
        self._runner, self._give_up, self._full_lengths = runner, give_up, full_lengths
        self._attention = attention = attention_in(runner.attn_backend, runner.capture_forward_mode)
        self._shares_metadata = type(attention).__name__ in shared_metadata.BACKENDS
        if self._shares_metadata:
            obstacle = obstacle or shared_metadata.obstacle(attention)
        self._flashinfer = FlashInferDecode.of(attention, runner.capture_forward_mode)
        self.rehearsal = Rehearsal(obstacle)
        self.steps = {"full": 0, "piecewise": 0}
        # Of the step under way. A verify step is loaded before that is decided, and then suits both kinds.
        self._in_pieces = full_lengths is None
        runner._metadata_glue = None  # It would capture the preparation of one kind for both.
        runner.execute = functools.partial(self._execute, runner.execute)
        runner.load_batch = functools.partial(self._load_batch, runner.load_batch)
        runner._resolve_shared_read_ends = functools.partial(
            self._shared_read_ends, runner._resolve_shared_read_ends
        )

    def capture_one(
        self,
        shape_key: Any,
        forward_fn: Callable[[], Any],
        capture_inputs: Any = None,
        post_warmup_hook: Callable[[], None] | None = None,
    ) -> None:
        runner, rehearsal, start_afresh = self._runner, self.rehearsal, post_warmup_hook or _nothing
        rows = shape_key.size * runner.captured_req_width
        # Whatever compiles or allocates on first use must have done so before the capture.
        for _ in range(0 if rehearsal.obstacle else 2):
            self._device_module.synchronize()
            self._tp_group.barrier()
            rehearsal.run(self._attention, forward_fn, rows, self._shares_metadata)
            start_afresh()
        if rehearsal.obstacle:
            self._give_up(rehearsal.obstacle)
            return
        self._device_module.synchronize()
        segments = Segments(self._pool, self._capture_stream)
        graph = (
            shared_metadata.SharedMetadataGraph(self._attention, rehearsal, segments)
            if self._shares_metadata
            else OwnMetadataGraph(self._attention, rehearsal, segments, self._flashinfer)
        )
        with graph_pool_capture_scope():
            output = graph.capture(forward_fn, may_be_padded=shape_key.size > 1 or runner.require_mlp_sync)
        self._graphs[_InPieces(shape_key)], self._outputs[_InPieces(shape_key)] = graph, output
        if self._full_lengths is not None:
            start_afresh()
            super().capture_one(shape_key, forward_fn, capture_inputs, post_warmup_hook)

    def can_run(self, forward_batch: Any, shape_key: Any) -> bool:
        return _InPieces(shape_key) in self._graphs

    def replay(self, shape_key: Any, static_forward_batch: Any, **kwargs: Any) -> Any:
        batch = static_forward_batch
        self.steps["piecewise" if self._in_pieces else "full"] += 1
        if not self._in_pieces:
            return super().replay(shape_key, batch, **kwargs)
        key = _InPieces(shape_key)
        graph = self._graphs[key]
        graph.load(batch, 0 if batch.forward_mode.is_idle() else self._runner.raw_num_token)
        try:
            return super().replay(key, batch, **kwargs)
        finally:
            graph.unload()

    def _execute(self, execute: Callable[..., Any], forward_batch: Any, *args: Any, **kwargs: Any) -> Any:
        if self._full_lengths is None:
            return execute(forward_batch, *args, **kwargs)
        self._in_pieces = not fits_full_graph(forward_batch, self._full_lengths, self._runner, self._tp_group)
        try:
            return execute(forward_batch, *args, **kwargs)
        finally:
            self._in_pieces = False

    def _load_batch(self, load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._shares_metadata or not self._in_pieces:
            return load(*args, **kwargs)
        # Attention is planned once, as for an eager step. Recurrent layers still get a graph's metadata.
        self._attention.init_forward_metadata_out_graph = _nothing
        try:
            return load(*args, **kwargs)
        finally:
            del self._attention.init_forward_metadata_out_graph

    def _shared_read_ends(self, resolve: Callable[..., Any], *args: Any) -> Any:
        """From when on the scheduler may overwrite its buffers for the next step."""
        in_full_graph = resolve(*args)
        if self._shares_metadata or not self._in_pieces:
            return in_full_graph
        # The first segment, which marks that moment, comes after the plan.
        reads_only_its_plan = self._flashinfer and not self.rehearsal.attention_writes_cache
        if reads_only_its_plan and in_full_graph is SharedReadEnds.IN_REPLAY:
            return in_full_graph
        return SharedReadEnds.UNKNOWN
