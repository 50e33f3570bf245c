"""CUDA graphs. A capture runs as any other code does, and notes what a replay has to compute again.

That is the work on integers, on the very buffers that the capture saw. SGLang's Python does not run again.
"""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...trace import events, frames
from . import streams
from .capture_rules import under_way as _capturing

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
_pools = itertools.count(1)
# Where memory is counted, a graph must keep no tensor alive, as a real one keeps only addresses.
keeps_work = True


def is_capturing() -> bool:
    return _capturing.graph is not None


def on_replay(work: Callable[[], object], placed: bool = True) -> None:
    """Adds to the graph that is being captured, if there is one."""
    if _capturing.graph and keeps_work:
        _capturing.graph.work.append((work, frames.place() if placed else None))


def note_use(tensors: list[torch.Tensor]) -> None:
    """The graph that is being captured has these tensors' addresses. Its own pool's stay valid."""
    if graph := _capturing.graph:
        for block in (tensor.untyped_storage() for tensor in tensors if tensor.numel()):
            if not hasattr(block, "is_in_a_graph") and id(block) not in graph.borrowed:
                graph.borrowed[id(block)] = weakref.ref(block), frames.where()


def pool_in_use() -> Any:
    return _capturing.graph and _capturing.graph.pool()


def pool_handle() -> tuple[int, int]:
    return 0, next(_pools)


class Graph:
    def __init__(self, keep_graph: bool = False) -> None:
        self.work: list[tuple[Callable[[], object], frames.Place | None]] = []
        self.borrowed: dict[int, tuple[weakref.ref[Any], str]] = {}  # With the line that first used each.
        self._pool: Any = None

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        self._pool, _capturing.graph = pool or pool_handle(), self

    def capture_end(self) -> None:
        _capturing.graph = None

    def replay(self) -> None:
        for block, where in self.borrowed.values():
            if block() is None:
                message = "a CUDA graph is replayed with the address of a tensor that has since been freed"
                events.emit_once(events.Suspicion("freed", message, where))
        for work, place in self.work:
            try:
                work()
            except Exception as error:
                frames.blame(error, place)
                raise

    def pool(self) -> Any:
        return self._pool

    def reset(self) -> None:
        self.work.clear()
        self.borrowed.clear()

    def instantiate(self) -> None: ...

    def raw_cuda_graph_exec(self) -> int:
        """There is no executable for the driver to upload or edit."""
        return 0


@contextlib.contextmanager
def capture(cuda_graph: Graph, pool: Any = None, stream: Any = None, **options: Any) -> Iterator[None]:
    torch.cuda.empty_cache()  # As torch's does.
    with streams.StreamContext(stream or streams.Stream()):
        cuda_graph.capture_begin(pool)
        try:
            yield
        finally:
            cuda_graph.capture_end()
