"""Marks on the rows of tensors. They are kept by bytes of the block, so that every view sees them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ...trace import events, frames
from ..device import graphs


class Mark(NamedTuple):
    """A pad row holds some finite value. An unwritten one may hold anything, NaN included."""

    unwritten_by: str = ""  # The kernel or operator that left it out.
    where: str = ""

    def __str__(self) -> str:
        return f"rows that {self.unwritten_by} left unwritten" if self.unwritten_by else "pad rows"


PAD = Mark()
Span = tuple[int, int, Mark]  # From, up to, and the mark.


@dataclass
class Step:
    """The forward step under way. Marks last no longer than it."""

    tokens: int
    sampled_rows: int
    first_live_slot: int
    rows: int = 0  # With the padding, if it is eager.
    peers: list[range] = field(default_factory=list)  # Their real rows in the buffer that all ranks share.
    gathered_rows: int = 0
    is_embedded: bool = False
    in_experts: bool = False


step: Step | None = None


class _Block:
    __slots__ = ("spans", "step")

    def __init__(self) -> None:
        self.step: Step | None = None
        self.spans: list[Span] = []


def has_marks(tensor: torch.Tensor) -> bool:
    block = getattr(tensor.untyped_storage(), "marks", None)
    return block is not None and block.step is step and bool(block.spans)


def may_matter(tensors: list[torch.Tensor]) -> bool:
    """A graph has to note everything, for replays with other padding."""
    return graphs.is_capturing() or (step is not None and any(map(has_marks, tensors)))


class Rows:
    """A tensor's first axis. It does not keep the tensor alive."""

    __slots__ = ("_block", "_length", "_start", "_stride", "count")

    def __init__(self, tensor: torch.Tensor) -> None:
        memory, size = tensor.untyped_storage(), tensor.itemsize
        self._block: _Block = getattr(memory, "marks", None) or _Block()
        memory.marks = self._block  # type: ignore[attr-defined]
        shape, strides = tensor.shape or (1,), tensor.stride() or (1,)
        self.count, self._start = shape[0], int(tensor.storage_offset()) * size
        self._length = size * (
            1 + sum((n - 1) * each for n, each in zip(shape[1:], strides[1:], strict=True))
        )
        self._stride = strides[0] * size if self.count > 1 else self._length
        if self._length <= 0 or self._stride < self._length:
            # The rows are interleaved. They can be cleared as a whole, but not told apart.
            self._length = self._stride = max(1, self._length + (self.count - 1) * self._stride)
            self.count = -bool(tensor.numel())

    def read(self) -> list[Span]:
        """The rows that are marked from end to end."""
        found = []
        for start, stop, mark in self._block.spans if self._block.step is step else ():
            first = max(0, -((self._start - start) // self._stride))
            end = min(self.count, (stop - self._start - self._length) // self._stride + 1)
            if first < end:
                found.append((first, end, mark))
        return found

    def awaits_its_values(self) -> bool:
        """Given a tensor whose first row is still unwritten, a kernel is taken to fill it."""
        # On an idle rank the first row is a pad row, and no real one is there to be blamed.
        is_busy = bool(step and step.tokens)
        return is_busy and (
            self.count < 0 or any(at == 0 and mark.unwritten_by for at, _, mark in self.read())
        )

    def write(self, spans: list[Span], first: int = 0, end: int | None = None) -> None:
        """Gives these rows, by default all, those marks and no others."""
        block, (low, high) = self._block, self._bytes(first, abs(self.count) if end is None else end)
        kept = [
            piece
            for start, stop, mark in (block.spans if block.step is step else ())
            for piece in ((start, min(stop, low), mark), (max(start, high), stop, mark))
            if piece[0] < piece[1]
        ]
        new = [(*self._bytes(a, min(b, self.count)), mark) for a, b, mark in spans if a < min(b, self.count)]
        block.step, block.spans = step, kept + new

    def leave_the_rest_unwritten(self, size: int, mark: Mark) -> None:
        """For the first write to a block of `size` bytes. Rows count as written whole, gaps included."""
        low, high = self._start - self._start % self._stride, self._start + abs(self.count) * self._stride
        self._block.step, self._block.spans = step, [(0, low, mark), (high, size, mark)]

    def _bytes(self, first: int, end: int) -> tuple[int, int]:
        low = self._start + first * self._stride
        return low, low + ((end - first - 1) * self._stride + self._length if end > first else 0)


def merged(spans: list[Span]) -> list[Span]:
    """One for each stretch of rows. Unwritten rows outrank pad rows."""
    return list({span[:2]: span for span in sorted(spans)}.values()) if len(spans) > 1 else spans


def follow(rule: Callable[[str], None]) -> None:
    """Applies a rule now and at every replay. It is given SGLang's line, unless that is the current one."""
    if graphs.is_capturing():
        where = frames.where()
        graphs.on_replay(lambda: rule(where) if step else None, placed=False)
    elif step:
        rule("")


def report(message: str, where: str, is_fault: bool) -> None:
    events.emit_once(events.Suspicion("pad-rows", message, where or frames.where(), is_fault))


def row_by_row(name: str, inputs: list[Rows], outputs: list[Rows]) -> None:
    """Each output row is made from the same row of each input."""

    def rule(where: str) -> None:
        found = [(rows.count, span) for rows in inputs for span in rows.read()]
        _note_unwritten(name, where, found)
        for output in outputs:
            output.write(merged([span for count, span in found if count == output.count]))
        if found and not any(output.count == count for output in outputs for count, _ in found):
            lose(name)

    follow(rule)


def not_followed(name: str, inputs: list[Rows], outputs: list[Rows]) -> None:
    def rule(where: str) -> None:
        for output in outputs:
            output.write([])
        if found := [(rows.count, span) for rows in inputs for span in rows.read()]:
            _note_unwritten(name, where, found)
            lose(name)

    follow(rule)


def across_rows(name: str, source: Rows, result: str) -> None:
    """One result is made from all rows, and serves the real ones."""

    def rule(where: str) -> None:
        spans = merged(source.read())
        for _, _, mark in spans if sum(end - first for first, end, _ in spans) < source.count else ():
            report(f"{name} makes {result} from real rows and from {mark}", where, bool(mark.unwritten_by))

    follow(rule)


def _note_unwritten(reader: str, where: str, found: list[tuple[int, Span]]) -> None:
    for _, (_, _, mark) in found:
        if mark.unwritten_by:
            message = f"{mark.unwritten_by} leaves pad rows unwritten, and later layers read them"
            message += f", first {reader} at {where or frames.where()}. They may hold NaN"
            events.emit_once(events.Suspicion("unwritten-rows", message, mark.where))


def lose(name: str) -> None:
    if step and not step.in_experts:  # Those give each row back where they found it.
        events.emit_once(events.MarkLost(name), key=name)
