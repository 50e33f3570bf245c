"""Streams, events and memory pools. All simulated work is done by the time its call returns."""

import itertools
import threading
from typing import Any, NamedTuple

import torch

from ..tensors import storage
from . import capture_rules

_handles = itertools.count(1)


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.cuda_event, self._is_captured = next(_handles), False

    def record(self, stream: Any = None) -> None:
        self._is_captured = capture_rules.under_way.graph is not None

    def wait(self, stream: Any = None) -> None:
        (stream or current_stream()).waited = next(_handles)

    def synchronize(self) -> None:
        if self._is_captured:
            capture_rules.wait("an event last recorded in a capturing stream")

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "Event") -> float:
        return 0.0


class Stream:
    def __init__(self, *args: Any, priority: int = 0, **kwargs: Any) -> None:
        self.cuda_stream = self.stream_id = next(_handles)
        self.priority = priority
        self.waited = 0  # When it last waited for another stream.
        self.device_index = storage.current.device
        self.device = torch.device("cuda", self.device_index)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def synchronize(self) -> None:
        if self is current_stream():
            capture_rules.wait()

    def query(self) -> bool:
        return True

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def __enter__(self) -> "Stream":
        _active.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _active.stack.pop()


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        _active.stack.append(self.stream or current_stream())

    def __exit__(self, *exception: object) -> None:
        _active.stack.pop()


DEFAULT = Stream()


class _Active(threading.local):
    def __init__(self) -> None:
        self.stack = [DEFAULT]


_active = _Active()


class Moment(NamedTuple):
    stream: Stream
    time: int
    waited: int

    def may_come_before(self, earlier: "Moment") -> bool:
        """Launched later, but on another stream, which has not waited since."""
        return self.stream is not earlier.stream and self.waited < earlier.time


def now() -> Moment:
    return Moment(stream := current_stream(), next(_handles), stream.waited)


def current_stream(device: Any = None) -> Stream:
    return _active.stack[-1]


def set_stream(stream: Stream) -> None:
    _active.stack[-1] = stream
