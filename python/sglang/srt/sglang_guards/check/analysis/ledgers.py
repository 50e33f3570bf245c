"""Works out what each row held in one batch, from the ledgers of all the ranks that ran it."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...trace.ledger import COLLECTIVES, Entry
from . import rows
from .rows import Row, Token, Value

# A tensor's rows, as runs of equal ones: where each ends, and what it holds.
Runs = list[tuple[int, Row]]


class Use(NamedTuple):
    """A place at which real rows have to be whole."""

    rank: int
    entry: Entry
    first_row: int
    row: Row


class Batch:
    def __init__(
        self, ledgers: Mapping[int, Sequence[Entry]], first_rank: int, owner: Callable[[int], int]
    ) -> None:
        """A collective's members are counted from `first_rank`. `owner` gives a rank's DP rank."""
        self._ledgers, self._first_rank, self._owner = ledgers, first_rank, owner
        self._known: dict[int, list[Runs]] = {rank: [] for rank in ledgers}
        self._numbers: Counter[tuple[int, str, str]] = Counter()
        self._results: dict[tuple[float, ...], Runs] = {}
        self._calls = {
            (rank, entry.numbers): entry
            for rank, entries in ledgers.items()
            for entry in entries
            if entry.operation in COLLECTIVES
        }
        self._uses: list[Use] = []

    def uses(self) -> list[Use]:
        """In the order in which they came about. Ranks that wait for each other in vain are left there."""
        while any([self._advance(rank) for rank in self._ledgers]):  # noqa: C419
            pass
        return self._uses

    def _advance(self, rank: int) -> bool:
        known, began = self._known[rank], len(self._known[rank])
        for entry in self._ledgers[rank][began:]:
            runs = self._collective(entry) if entry.operation in COLLECTIVES else self._local(rank, entry)
            if runs is None:
                break
            known.append(runs)
        return len(known) > began

    def _collective(self, entry: Entry) -> Runs | None:
        if entry.numbers not in self._results:
            ranks = tuple(self._first_rank + int(member) for member in entry.numbers[1:])
            calls = [(rank, call) for rank in ranks if (call := self._calls.get((rank, entry.numbers)))]
            if any(call.inputs[0] >= len(self._known[rank]) for rank, call in calls):
                return None
            given = [self._known[rank][call.inputs[0]] for rank, call in calls]
            agree = len(calls) == len(ranks) and len({call[:2] for _, call in calls}) == 1
            self._results[entry.numbers] = _exchanged(entry, ranks, given) if agree else []
        runs = self._results[entry.numbers]
        return runs if runs and runs[-1][0] == entry.rows else [(entry.rows, rows.UNKNOWN)]

    def _local(self, rank: int, entry: Entry) -> Runs:
        given = [self._known[rank][place] for place in entry.inputs]
        match entry.operation:
            case "tokens":
                own, padding = (Row(frozenset([Token(owner)])) for owner in (self._owner(rank), rows.PADDING))
                return [(int(entry.numbers[0]), own), (entry.rows, padding)]
            case "zeros":
                return [(entry.rows, rows.ZERO)]
            case "unwritten":
                return [(entry.rows, rows.UNWRITTEN)]
            case "rows":
                return _joined(entry, given)
            case "add":
                return [(end, rows.added(same, entry.numbers)) for _, end, same in _side_by_side(given)]
            case "blend":
                return [(end, rows.blended(same)) for _, end, same in _side_by_side(given)]
            case "whole" | "product" | "part" | "term" | "own" | "handed on":
                return self._used(rank, entry, given)
        return [(entry.rows, rows.UNKNOWN)]

    def _used(self, rank: int, entry: Entry, given: list[Runs]) -> Runs:
        self._numbers[rank, entry.name, entry.where] += 1
        number, made = self._numbers[rank, entry.name, entry.where], []
        if is_linear := entry.operation == "product":
            entry = entry._replace(operation="whole")
        kind = entry._replace(rows=0, inputs=())
        for first, end, same in _side_by_side(given):
            if is_linear and not all(value.is_complete for row in same for value in row.values):
                made.append((end, rows.blended(same)))
                continue
            used, result = _through(kind, number, rank, same)
            if used:
                self._uses.append(Use(rank, entry, first, used))
            made.append((end, result))
        return made


@functools.lru_cache(1 << 16)
def _through(entry: Entry, number: int, rank: int, given: tuple[Row, ...]) -> tuple[Row | None, Row]:
    """What a layer gets in one row, if that is a real one, and what it makes of it."""
    row = rows.together(given, (value for each in given for value in each.values))
    term, terms = entry.numbers or (0, 1)
    is_shared = entry.operation == "term" or (entry.operation == "whole" and not row.has_more)
    weights = tuple(float(each == term) for each in range(int(terms)))
    value = Value(entry.name, entry.where, (number, None if is_shared else rank), weights)
    # Rows that meet their own token again are where they belong.
    moves = () if sum(each.is_real for each in given) > 1 else row.moves
    tokens = rows.UNWRITTEN.tokens if row.is_zero else row.tokens
    return row if row.is_real else None, Row(tokens, (value,), not is_shared, moves)


def _side_by_side(tensors: list[Runs]) -> Iterator[tuple[int, int, tuple[Row, ...]]]:
    """The stretches in which none of them changes, with what each holds there."""
    if len(tensors) == 1:
        starts = (0, *(end for end, _ in tensors[0]))
        yield from (
            (first, end, (row,)) for first, (end, row) in zip(starts, tensors[0], strict=False) if first < end
        )
        return
    first, places = 0, [0] * len(tensors)
    for end in sorted({end for runs in tensors for end, _ in runs} - {0}):
        for number, runs in enumerate(tensors):
            while places[number] < len(runs) and runs[places[number]][0] < end:
                places[number] += 1
        pairs = zip(tensors, places, strict=True)
        yield (
            first,
            end,
            tuple(runs[place][1] if place < len(runs) else rows.UNKNOWN for runs, place in pairs),
        )
        first = end


def _part(runs: Runs, first_row: int, first: int, end: int, where: str) -> Iterator[tuple[int, Row]]:
    """Its rows from `first_row` on, as rows `first` to `end` of another tensor."""
    shift, start = first - first_row, 0
    for stop, row in runs:
        if max(start + shift, first) < min(stop + shift, end):
            yield min(stop + shift, end), row.moved(shift, where) if shift or where else row
        start = stop


def _joined(entry: Entry, given: list[Runs]) -> Runs:
    made: Runs = []
    for place, runs in enumerate(given):
        first, end, first_row = map(int, entry.numbers[3 * place : 3 * place + 3])
        if first > (made[-1][0] if made else 0):
            made.append((first, rows.UNKNOWN))
        made += _part(runs, first_row, first, end, entry.where)
    return made if made and made[-1][0] == entry.rows else [*made, (entry.rows, rows.UNKNOWN)]


def _exchanged(entry: Entry, ranks: tuple[int, ...], given: list[Runs]) -> Runs:
    if entry.operation == "sum":
        return [(end, rows.summed(same, ranks, entry.where)) for _, end, same in _side_by_side(given)]
    if entry.operation == "beside":
        return [(end, rows.beside(same, ranks, entry.where)) for _, end, same in _side_by_side(given)]
    made: Runs = []
    for runs in filter(None, given):
        first = made[-1][0] if made else 0
        made += _part(runs, 0, first, first + runs[-1][0], entry.where)
    return made
