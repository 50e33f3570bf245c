"""A piecewise graph for DeepSeek's sparse backends, whose indexers and compressors stay in the graph.

They read and write attention's metadata there. So attention gets what it would in a full graph: that graph's
metadata and all its rows, on idle ranks too. Only its Python runs anew, on the step's real lengths.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

from .calls import AttentionCall, intercepted, unowned
from .journal import Changes, Journal
from .rehearsal import Rehearsal, Seen
from .segments import Segments

# By exact name: these have been read for state that attention keeps outside its metadata.
BACKENDS = (
    "DeepseekSparseAttnBackend",
    "DeepseekV4AttnBackend",
    "DeepseekV4MegaAttnBackend",
    "DeepseekV4TrtllmAttnBackend",
)


def obstacle(attention: Any) -> str | None:
    # Attention commits each layer's window, and the pool keeps track of that in Python.
    has_window = getattr(attention.token_to_kv_pool, "request_window", None) is not None
    return "DeepSeek-V4.1's per-request window cache" if has_window else None


class SharedMetadataGraph:
    def __init__(self, attention: Any, rehearsal: Rehearsal, segments: Segments) -> None:
        self._attention, self._rehearsal = attention, rehearsal
        self.segments = segments
        # Each segment's replay, what its Python changed, the call after it, and where the results go.
        self._prepared: list[tuple[Callable[[], None], Changes, Callable[[], Any], Any]] = []
        self._batch: Any = None  # The one that was captured, whose tensors are the runner's buffers.

    def capture(self, step: Callable[[], Any], may_be_padded: bool) -> Any:
        rehearsed = iter(self._rehearsal.calls)

        def leave_out(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return self._leave_out(AttentionCall.of(method, args, kwargs), next(rehearsed))

        self._journal = Journal(self._attention)
        with intercepted(self._attention, leave_out), self.segments.capture():
            output = step()
        self._journal.close(unowned)
        return output

    def _leave_out(self, call: AttentionCall, seen: Seen) -> Any:
        if self._batch is None:
            self._batch, self._host_lengths = copy.copy(call.batch), call.batch.seq_lens_cpu
        outputs = tuple(
            call.q.new_empty_strided(each.shape, each.strides, dtype=each.dtype) for each in seen.outputs
        )
        output, call = outputs if seen.is_tuple else outputs[0], call.with_tensors(unowned)
        attend = functools.partial(
            call.method, call.q, call.k, call.v, call.layer, self._batch, **call.options
        )
        self._prepared.append(
            (self.segments.graphs[-1].replay, self._journal.changes(), attend, unowned(output))
        )
        self.segments.cut()
        return output

    def load(self, batch: Any, rows: int) -> None:
        if self._batch is not None:
            # The runner refreshes its lengths on the host only if the scheduler has them there.
            lengths = None if rows and batch.seq_lens_cpu is None else self._host_lengths
            self._batch.seq_lens_cpu = lengths
            self._batch.seq_lens_sum = None if lengths is None else int(lengths.sum())

    def replay(self) -> None:
        with self._journal.replaying():
            for replay, changes, attend, output in self._prepared:
                replay()
                for fields, values in changes:
                    fields.update(values)
                if type(output) is tuple:
                    for each, result in zip(output, attend(), strict=True):
                        each.copy_(result)
                else:
                    output.copy_(attend())
        self.segments.graphs[-1].replay()

    def unload(self) -> None: ...

    def reset(self) -> None:
        for graph in self.segments.graphs:
            graph.reset()
