"""The ledger of the batch under way, and which of its entries each tensor holds."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ...trace import frames
from ...trace.ledger import Entry, Operation
from ..device import graphs, streams
from ..tensors import storage

# The first row and the end, the entry that they hold, and the row of that entry at which they start.
Piece = tuple[int, int, int, int]


@dataclass
class Pass:
    """A forward pass. What a tensor holds is forgotten when it ends."""

    tokens: int
    names: dict[int, str]  # Of the model's layers, by their id.
    rows: int = 0  # With the padding, if it is eager.
    is_embedded: bool = False


@dataclass
class Book:
    entries: list[Entry] = field(default_factory=list)
    calls: Counter[tuple[int, ...]] = field(default_factory=Counter)  # Collectives, by the group's members.
    current: Pass | None = None


book: Book | None = None
# Above zero inside a layer that is accounted for as a whole.
muted = 0


class _Placed(NamedTuple):
    start: int
    stride: int
    length: int
    rows: int
    entry: int
    first_row: int
    overwritten: streams.Moment | None  # When a layer put its result in the place of its input.


class _Block:
    __slots__ = ("placed", "written_in")

    def __init__(self) -> None:
        self.written_in: Pass | None = None
        self.placed: list[_Placed] = []


class View:
    """A tensor's first axis, by the bytes of its block, so that all views agree. It keeps no tensor alive."""

    __slots__ = (
        "_block",
        "_is_blank",
        "_is_shared",
        "_length",
        "_moment",
        "_start",
        "_stride",
        "has_rows",
        "rows",
        "width",
    )

    def __init__(self, tensor: torch.Tensor) -> None:
        memory = vars(tensor.untyped_storage())
        self._block: _Block = memory.get("accounts") or memory.setdefault("accounts", _Block())
        # Kernels reach memory that ranks share by its address alone, so anything may become of it.
        self._is_shared = "shared_with" in memory
        self._is_blank, self._moment = memory.get("contents") is storage.Contents.BLANK, streams.now()
        self._start = int(tensor.storage_offset()) * (size := tensor.itemsize)
        self.rows, self.width, self._stride, self._length, self.has_rows = _layout(
            tensor.shape, tensor.stride(), size
        )

    def pieces(self) -> list[Piece]:
        found = []
        for each in self._placed() if self.has_rows else ():
            # A shared expert on a stream of its own reads the input that the experts later overwrite.
            if each.overwritten and self._moment.may_come_before(each.overwritten):
                continue
            stride = self._stride if self.rows > 1 else each.stride
            shift, column = divmod(self._start - each.start, stride)
            if (each.rows == 1 or each.stride == stride) and column + self._length <= each.length:
                first, end = max(0, -shift), min(self.rows, each.rows - shift)
                if first < end:
                    found.append((first, end, each.entry, each.first_row + first + shift))
        return found

    def read(self, is_input: bool = False) -> int:
        """The entry that it holds. Only of an input is it worth noting that nothing has written it."""
        if is_input and self._is_blank and not self._placed():
            return enter("unwritten", self.rows)
        return joined(self.rows, self.pieces())

    def write(
        self, entry: int | None, first: int = 0, end: int | None = None, in_place: bool = False
    ) -> None:
        """These rows, by default all, now hold that entry. With None, it is not known what they hold."""
        rows = (self.rows if end is None else end) - first
        if not self._length or rows <= 0 or not (book and book.current):
            return
        low = self._start + first * self._stride
        high = low + (rows - 1) * self._stride + self._length
        kept = [part for each in self._placed() for part in _outside(each, low, high)]
        new = (
            [_Placed(low, self._stride, self._length, rows, entry, 0, self._moment if in_place else None)]
            if entry is not None
            else []
        )
        is_followed = self.has_rows and not self._is_shared
        self._block.written_in, self._block.placed = book.current, kept + new * is_followed

    def _placed(self) -> list[_Placed]:
        return self._block.placed if book and self._block.written_in is book.current else []


@functools.lru_cache(4096)
def _layout(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> tuple[int, int, int, int, bool]:
    """The rows, their width, their stride and length in bytes, and whether each has bytes of its own."""
    rows, last = (
        (*shape, 1)[0],
        sum((count - 1) * each for count, each in zip(shape[1:], strides[1:], strict=True)),
    )
    length = 0 if 0 in shape else (last + 1) * size
    stride = strides[0] * size if rows > 1 else length
    return rows, math.prod(shape[1:]), stride, length, len(shape) > 1 and 0 < length <= stride


def _outside(placed: _Placed, low: int, high: int) -> list[_Placed]:
    """Its rows that lie wholly before or after those bytes."""
    before = min(placed.rows, (low - placed.start - placed.length) // placed.stride + 1)
    after = max(0, -((placed.start - high) // placed.stride))
    parts = [placed._replace(rows=before)] if before > 0 else []
    if after < placed.rows:
        start, first_row = placed.start + after * placed.stride, placed.first_row + after
        parts.append(placed._replace(start=start, rows=placed.rows - after, first_row=first_row))
    return parts


def enter(
    operation: Operation,
    rows: int,
    inputs: Iterable[int] = (),
    numbers: Iterable[float] = (),
    name: str = "",
    where: str = "",
) -> int:
    assert book
    book.entries.append(Entry(operation, rows, tuple(inputs), tuple(numbers), name, where))
    return len(book.entries) - 1


def joined(rows: int, pieces: Sequence[Piece], where: str = "") -> int:
    """Rows that no piece covers are unknown."""
    assert book
    if not pieces:
        return enter("unknown", rows)
    first, end, entry, first_row = pieces[0]
    if not where and (first, end, first_row) == (0, rows, 0) and book.entries[entry].rows == rows:
        return entry
    in_order = sorted(pieces)
    numbers = (number for first, end, _, first_row in in_order for number in (first, end, first_row))
    return enter("rows", rows, (piece[2] for piece in in_order), numbers, where=where)


def is_open() -> bool:
    return not muted and (bool(book and book.current) or graphs.is_capturing())


def may_matter(tensors: Iterable[torch.Tensor]) -> bool:
    """A graph has to note everything, as only its replays have accounts."""
    if not is_open():
        return False
    blocks = (getattr(tensor.untyped_storage(), "accounts", None) for tensor in tensors)
    current = book and book.current
    return graphs.is_capturing() or any(block and block.written_in is current for block in blocks)


def follow(rule: Callable[[], object], between_passes: bool = False) -> None:
    """Applies a rule now, or at every replay of the graph that is being captured."""

    def if_open() -> None:
        if book and (book.current or between_passes):
            rule()

    if graphs.is_capturing():
        graphs.on_replay(if_open, placed=False)
    else:
        if_open()


def drop(tensors: Iterable[torch.Tensor]) -> None:
    for view in (View(each) for each in tensors if may_matter([each])):
        follow(functools.partial(view.write, None))


def row_by_row(
    operation: Operation,
    inputs: Sequence[View],
    outputs: Sequence[View],
    name: str = "",
    numbers: Sequence[float] = (),
) -> None:
    """Each row of an output is made from that row of the inputs that have as many."""
    where = frames.where() if name else ""

    def rule() -> None:
        made = {
            rows: enter(
                operation,
                rows,
                [each.read(True) for each in inputs if each.rows == rows],
                numbers,
                name,
                where,
            )
            for rows in sorted({each.rows for each in inputs if each.pieces()})
        }
        for output in outputs:
            output.write(made.get(output.rows))

    follow(rule)


def fill(view: View, operation: Operation) -> None:
    follow(lambda: view.write(enter(operation, view.rows)))


def move(source: View, target: View) -> None:
    follow(lambda: target.write(source.read() if source.rows == target.rows and source.pieces() else None))
