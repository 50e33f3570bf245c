"""A piecewise graph whose attention runs as in an eager step: on the real rows, with metadata of its own."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from .calls import AttentionCall, intercepted, unowned
from .flashinfer_decode import FlashInferDecode
from .rehearsal import Rehearsal, Seen
from .repeated_kernel import Layer, RepeatedKernel
from .segments import Segments

_ROW_COUNTS_KEPT = 8  # SGLang's usual graphs are up to that many requests apart.


class OwnMetadataGraph:
    def __init__(
        self, attention: Any, rehearsal: Rehearsal, segments: Segments, flashinfer: FlashInferDecode | None
    ) -> None:
        self._attention, self._rehearsal, self._flashinfer = attention, rehearsal, flashinfer
        self.segments = segments
        self._calls: list[tuple[AttentionCall, Any]] = []  # Each with its output.
        self._batch: Any = None
        self._prepared = functools.lru_cache(_ROW_COUNTS_KEPT)(self._prepare)

    def capture(self, step: Callable[[], Any], may_be_padded: bool) -> Any:
        rehearsed = iter(self._rehearsal.calls)

        def leave_out(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return self._leave_out(AttentionCall.of(method, args, kwargs), next(rehearsed), may_be_padded)

        no_metadata = {"init_forward_metadata_in_graph": lambda *args: None}
        with intercepted(self._attention, leave_out, **no_metadata), self.segments.capture():
            return step()

    def _leave_out(self, call: AttentionCall, seen: Seen, may_be_padded: bool) -> Any:
        if seen.cache_write:
            seen.cache_write(call.k, call.v)
            call = call._replace(options=call.options | {"save_kv_cache": False})
        if self._flashinfer:
            call = call._replace(q=call.q.contiguous())  # Or the backend would, with a launch of its own.
        (layout,) = seen.outputs
        # What the pool last held in the pad rows could be NaN, which the experts' router would choke on.
        output = (call.q.new_zeros if may_be_padded else call.q.new_empty)(layout.shape, dtype=layout.dtype)
        self._calls.append((call.with_tensors(unowned), unowned(output)))
        self.segments.cut()
        return output

    def load(self, batch: Any, rows: int) -> None:
        self._batch = batch if rows else None
        if not rows:
            return
        self._layers, self._repeated = self._prepared(rows)
        if self._flashinfer:
            self._flashinfer.plan(batch)
        else:
            self._attention.init_forward_metadata(batch)

    def _prepare(self, rows: int) -> tuple[list[Layer], RepeatedKernel | None]:
        def real_rows(value: Any) -> Any:
            return value[:rows] if torch.is_tensor(value) else value

        layers, without_rows = [], frozenset(self._rehearsal.whole)
        for graph, (whole, padded_output) in zip(self.segments.graphs, self._calls, strict=False):
            call, output = whole.with_tensors(real_rows, without_rows), padded_output[:rows]
            attend: Any = functools.partial(call.method, call.q, call.k, call.v, call.layer, **call.options)
            if self._flashinfer:
                attend = self._flashinfer.writing_to(output, attend, call.layer)
            layers.append(Layer(graph.replay, attend, output, output.data_ptr()))
        calls = [call for call, _ in self._calls]
        return layers, self._flashinfer.repeated(calls, layers) if self._flashinfer else None

    def replay(self) -> None:
        batch = self._batch
        if batch is None:  # An idle rank has nothing to attend to.
            for graph in self.segments.graphs:
                graph.replay()
            return
        with self._flashinfer.redirected() if self._flashinfer else contextlib.nullcontext():
            if self._repeated:
                self._repeated.run(batch)
            else:
                for each in self._layers:
                    each.run(batch)
        self.segments.graphs[-1].replay()

    def unload(self) -> None:
        self._batch = None

    def reset(self) -> None:
        for graph in self.segments.graphs:
            graph.reset()
