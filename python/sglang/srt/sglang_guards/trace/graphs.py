"""Reports the capture and the replay of CUDA graphs."""

import functools
import itertools
from typing import Any

import torch

from . import events, kernels

PASSES_ON = (Exception,)  # What the watched call raises.
_numbers = itertools.count(1)
under_capture: list[int] = []


def install() -> None:
    graph: Any = torch.cuda.CUDAGraph
    begin, end, replay = graph.capture_begin, graph.capture_end, graph.replay

    @functools.wraps(begin)
    def capture_begin(self: Any, *args: Any, **kwargs: Any) -> None:
        begin(self, *args, **kwargs)
        self._traced_as = next(_numbers)
        under_capture.append(self._traced_as)
        events.emit(events.Capture(self._traced_as))
        kernels.start_afresh()

    @functools.wraps(end)
    def capture_end(self: Any) -> None:
        under_capture.clear()
        events.emit(events.CaptureEnd())
        kernels.start_afresh()
        end(self)

    @functools.wraps(replay)
    def watched_replay(self: Any) -> None:
        events.emit(events.Replay(getattr(self, "_traced_as", 0)))
        replay(self)

    graph.capture_begin, graph.capture_end, graph.replay = capture_begin, capture_end, watched_replay
