"""Captures one stretch of code as several CUDA graphs, so that other work can run between their replays.

SGLang's breakable capture would not do. It also cuts wherever a model marks a break for prefill, and it loses
a side stream that is forked by an event or is given more work after a cut.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


class Segments:
    def __init__(self, pool: Any, stream: Any) -> None:
        """They share the pool, so a tensor made in one keeps its address for the next."""
        self.graphs: list[Any] = []
        self._pool, self._stream = pool, stream
        self._cuda: Any = torch.cuda
        self._side_streams: dict[int, Any] = {}
        # By id: each event recorded in this capture, and the graph that it belongs to.
        self._events: dict[int, tuple[Any, Any]] = {}

    @contextlib.contextmanager
    def capture(self) -> Iterator[None]:
        with self._cuda.stream(self._stream), self._following_events():
            self._begin()
            try:
                yield
            except BaseException:
                with contextlib.suppress(RuntimeError):  # The first error is the one to report.
                    self._end()
                raise
            self._end()

    def cut(self) -> None:
        self._end()
        self._begin()

    def _begin(self) -> None:
        self.graphs.append(self._cuda.CUDAGraph())
        self.graphs[-1].capture_begin(pool=self._pool)
        # Work on a stream that has not joined this graph would run once, now, and never in a replay.
        for side in list(self._side_streams.values()):
            side.wait_stream(self._stream)

    def _end(self) -> None:
        for side in list(self._side_streams.values()):
            self._stream.wait_stream(side)
        self.graphs[-1].capture_end()

    def _is_captured(self, stream: Any) -> bool:
        return bool(stream.cuda_stream in (self._stream.cuda_stream, *self._side_streams))

    @contextlib.contextmanager
    def _following_events(self) -> Iterator[None]:
        """Torch's `wait_stream` and `wait_event` both end in these two methods."""
        kind = self._cuda.Event
        record, wait = kind.record, kind.wait

        def note_record(event: Any, stream: Any = None) -> None:
            stream = stream or self._cuda.current_stream()
            self._events.pop(id(event), None)
            if self._is_captured(stream):
                self._events[id(event)] = event, self.graphs[-1]
            record(event, stream)

        def note_wait(event: Any, stream: Any = None) -> None:
            stream = stream or self._cuda.current_stream()
            if id(event) in self._events:
                is_joining = not self._is_captured(stream)
                if self._events[id(event)][1] is not self.graphs[-1]:
                    # A graph cannot wait for another's event, and need not: that graph has ended by then.
                    if not is_joining:
                        return
                    event = self._stream.record_event()
                if is_joining:
                    self._side_streams[stream.cuda_stream] = stream
            wait(event, stream)

        kind.record, kind.wait = note_record, note_wait
        try:
            yield
        finally:
            kind.record, kind.wait = record, wait
            self._events.clear()
