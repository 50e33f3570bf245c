"""Side streams across a cut, under CUDA's rules for a capture. The simulated GPU does not enforce those."""

import contextlib

import pytest
import torch
from sglang_guards.graphs.segments import Segments


class Stream:
    def __init__(self):
        self.cuda_stream, self.graph = id(self), None
        self.after = set()  # The work in that graph which this stream's next work follows.

    wait_stream, wait_event = torch.cuda.Stream.wait_stream, torch.cuda.Stream.wait_event

    def record_event(self):
        (event := Event()).record(self)
        return event

    def launch(self, name):
        assert self.graph and self.graph.is_open, "this would run once and never be replayed"
        self.graph.work[name] = set(self.after)
        self.after.add(name)


class Event:
    def record(self, stream):
        self.graph, self.after = stream.graph, set(stream.after)

    def wait(self, stream):
        assert self.graph.is_open, "an event of a capture that has ended"
        if stream.graph is not self.graph:
            stream.graph, stream.after = self.graph, set()
        stream.after |= self.after


@pytest.fixture
def main(monkeypatch):
    stream = Stream()

    class Graph:
        def capture_begin(self, pool):
            self.is_open, self.work, stream.graph, stream.after = True, {}, self, set()

        def capture_end(self):
            self.is_open = False
            assert stream.after == set(self.work), "unjoined work"

    for name, value in {"Event": Event, "CUDAGraph": Graph, "stream": contextlib.nullcontext}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    return stream


def test_a_side_stream_may_work_on_both_sides_of_a_cut(main):
    segments, side = Segments(None, main), Stream()
    with segments.capture():
        main.launch("projection")
        side.wait_event(main.record_event())
        side.launch("statistics")
        early = side.record_event()
        segments.cut()
        side.launch("more statistics")
        main.wait_event(early)
        main.launch("output")
        main.wait_stream(side)
        main.launch("mix")
    assert [graph.work for graph in segments.graphs] == [
        {"projection": set(), "statistics": {"projection"}},
        {"more statistics": set(), "output": set(), "mix": {"more statistics", "output"}},
    ]


def test_a_stream_may_fork_from_an_event_before_the_cut(main):
    segments, side = Segments(None, main), Stream()
    with segments.capture():
        main.launch("projection")
        ready = main.record_event()
        segments.cut()
        side.wait_event(ready)
        side.launch("statistics")
    assert [list(graph.work) for graph in segments.graphs] == [["projection"], ["statistics"]]


def test_an_error_ends_the_capture_and_leaves_events_as_they_were(main):
    segments, methods = Segments(None, main), (Event.record, Event.wait)
    with pytest.raises(KeyError), segments.capture():
        raise KeyError
    assert not segments.graphs[0].is_open and (Event.record, Event.wait) == methods
