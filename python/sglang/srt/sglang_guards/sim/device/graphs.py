"""CUDA graphs. A capture runs as any other code does, and notes what a replay has to compute again.

That is the work on integers, on the very buffers that the capture saw. SGLang's Python does not run again.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ...trace import frames
from . import streams

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
_pools = itertools.count(1)


class _Capturing(threading.local):
    graph: "Graph | None" = None


_capturing = _Capturing()


def is_capturing() -> bool:
    return _capturing.graph is not None


def on_replay(work: Callable[[], object], placed: bool = True) -> None:
    """Adds to the graph that is being captured, if there is one."""
    if _capturing.graph:
        _capturing.graph.work.append((work, frames.place() if placed else None))


def pool_handle() -> tuple[int, int]:
    return 0, next(_pools)


class Graph:
    def __init__(self, keep_graph: bool = False) -> None:
        self.work: list[tuple[Callable[[], object], frames.Place | None]] = []
        self._pool: Any = None

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        self._pool, _capturing.graph = pool or pool_handle(), self

    def capture_end(self) -> None:
        _capturing.graph = None

    def replay(self) -> None:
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

    def instantiate(self) -> None: ...

    def raw_cuda_graph_exec(self) -> int:
        """There is no executable for the driver to upload or edit."""
        return 0


@contextlib.contextmanager
def capture(cuda_graph: Graph, pool: Any = None, stream: Any = None, **options: Any) -> Iterator[None]:
    with streams.StreamContext(stream or streams.Stream()):
        cuda_graph.capture_begin(pool)
        try:
            yield
        finally:
            cuda_graph.capture_end()
