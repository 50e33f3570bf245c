"""Times and compares kernels without waiting for the GPU: each answer is picked up by a later call."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .kernels import Inputs, Kernel

_TOLERANCE = 0.02
_SAMPLES, _SAMPLE_SIZE = 5, 512
_PATIENCE = 256  # In calls


class Observer:
    """For one GPU."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._awaited: collections.deque[tuple[Any, Callable[[], None]]] = collections.deque()
        self._last_call: Any = None
        self._waited = 0

    def collect(self) -> None:
        """Hands out the answers that the GPU has got to."""
        while self._awaited and self._awaited[0][0].query():
            self._awaited.popleft()[1]()

    def time(self, kernel: Kernel, x: Inputs, answer: Callable[[float], None]) -> Tensor:
        """In seconds: the GPU's time or the CPU's, whichever would hold up a run of such calls."""
        start, began = self._mark(), time.perf_counter()
        output = kernel(x)
        on_cpu, end = time.perf_counter() - began, self._mark()

        def read() -> None:
            on_gpu = start.elapsed_time(end) / 1e3
            answer(on_gpu and max(on_gpu, on_cpu))  # A simulated GPU takes no time, and so earns nothing.

        self._awaited.append((end, read))
        return output

    def compare(self, output: Tensor, expected: Tensor, answer: Callable[[bool | None], None]) -> None:
        """In Python, since the first use of one of torch's kernels can take tens of milliseconds."""
        samples = _sample(output), _sample(expected)
        self._awaited.append((self._mark(), lambda: answer(_agree(*samples))))

    def is_quiet(self) -> bool:
        """Whether to load a kernel now. CUDA waits for all queued work first, so there should be little.

        Ask on each call until it is. If the GPU never catches up, the answer is yes in the end.
        """
        self._waited += 1
        if self._waited > _PATIENCE or (self._last_call is not None and self._last_call.query()):
            self._last_call, self._waited = None, 0
            return True
        self._last_call = self._mark()
        return False

    def _mark(self) -> Any:
        event: Any = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        event.record(torch.cuda.current_stream(self._index))
        return event


def _sample(result: Tensor) -> Tensor:
    """Stretches of its memory from the first element to the last, on their way to the host."""
    memory = result.as_strided((result.numel(),), (1,))
    size = min(_SAMPLE_SIZE, len(memory))
    samples = torch.empty(_SAMPLES, size, dtype=result.dtype, device="cpu", pin_memory=True)
    for index in range(_SAMPLES):
        start = (len(memory) - size) * index // (_SAMPLES - 1)
        samples[index].copy_(memory[start : start + size], non_blocking=True)
    return samples


def _agree(got: Tensor, expected: Tensor) -> bool | None:
    """None if the expected values prove nothing, as in a warmup on zeros."""
    pairs = zip(got.view(-1).tolist(), expected.view(-1).tolist(), strict=True)
    # Torch's own backends differ on a query that sees no key, for which they give 0 or NaN.
    counted = [(ours - true, true) for ours, true in pairs if true and math.isfinite(true)]
    error, size = (math.hypot(*(pair[side] for pair in counted)) for side in (0, 1))
    return error <= _TOLERANCE * size if counted else None
