"""What one row of an activation holds, and what becomes of that in a sum or a kernel."""

import functools
import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

# Owners that are no DP rank.
PADDING, NOTHING = -1, -2
_MOST_MOVES = 3


class Token(NamedTuple):
    owner: int
    offset: int = 0  # Its place in its rank's batch, less the number of the row.


class Sum(NamedTuple):
    where: str
    ranks: tuple[int, ...]


class Value(NamedTuple):
    """What one layer made for the row. It has one term if every rank that made it made all of it."""

    name: str
    where: str
    # Its number among the rank's values of that name and place, and the rank, unless all make the same.
    identity: tuple[int, int | None]
    weights: tuple[float, ...]  # How many times the row holds each term.
    is_exact: bool = True  # False once it may have been scaled by an unknown factor.
    sums: tuple[Sum, ...] = ()

    @property
    def is_complete(self) -> bool:
        return all(self.weights)


class Row(NamedTuple):
    tokens: frozenset[Token] = frozenset()  # None if it is zero, or if that is not known.
    values: tuple[Value, ...] = ()
    has_more: bool = False  # It also holds something that is not known, or that differs between ranks.
    moves: tuple[str, ...] = ()  # The last lines that gave it another place.

    @property
    def is_real(self) -> bool:
        return any(token.owner >= 0 for token in self.tokens)

    @property
    def is_zero(self) -> bool:
        return not (self.tokens or self.values or self.has_more)

    def moved(self, rows: int, where: str) -> "Row":
        """To a row whose number is so many higher."""
        tokens = frozenset(
            each._replace(offset=each.offset - rows) if each.owner >= 0 else each for each in self.tokens
        )
        return self._replace(
            tokens=tokens, moves=_last([*self.moves, where]) if len(tokens) == 1 else self.moves
        )


ZERO, UNKNOWN = Row(), Row(has_more=True)
UNWRITTEN = Row(frozenset([Token(NOTHING)]), has_more=True)


def _last(moves: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, moves)))[-_MOST_MOVES:]


def together(rows: Iterable[Row], values: Iterable[Value], has_more: bool = False) -> Row:
    rows = sorted(rows, key=lambda row: len(row.moves))
    tokens = frozenset(token for row in rows for token in row.tokens)
    moves = _last(move for row in rows for move in row.moves)
    return Row(tokens, tuple(values), has_more or any(row.has_more for row in rows), moves)


def _alike(values: Iterable[Value]) -> Iterable[list[Value]]:
    groups: dict[Hashable, list[Value]] = {}
    for value in values:
        groups.setdefault((value.name, value.where, value.identity, len(value.weights)), []).append(value)
    return groups.values()


def _total(values: list[Value]) -> Value:
    weights = tuple(map(math.fsum, zip(*(each.weights for each in values), strict=True)))
    sums = max((each.sums for each in values), key=len)
    return values[0]._replace(weights=weights, is_exact=all(each.is_exact for each in values), sums=sums)


def _scaled(value: Value, factor: float) -> Value:
    """Only a factor of 1/N can make up for a sum of N copies. A term's own factor is part of the term."""
    if factor == 1 or not value.is_complete:
        return value
    if 0 < factor < 1 and math.isclose(1 / factor, round(1 / factor)):
        return value._replace(weights=tuple(weight * factor for weight in value.weights))
    return value._replace(is_exact=False)


@functools.lru_cache(1 << 16)
def added(rows: tuple[Row, ...], factors: tuple[float, ...]) -> Row:
    """On one rank, where a model may well use a value twice."""
    values = (
        _scaled(value, factor) for row, factor in zip(rows, factors, strict=True) for value in row.values
    )
    return together(
        rows, (same[0]._replace(is_exact=False) if same[1:] else same[0] for same in _alike(values))
    )


@functools.lru_cache(1 << 16)
def blended(rows: tuple[Row, ...]) -> Row:
    values = (same[0] for same in _alike(value for row in rows for value in row.values))
    row = together(
        rows, (each._replace(is_exact=False) if each.is_complete else each for each in values), True
    )
    return row if len(row.tokens) <= 1 or any(len(each.tokens) > 1 for each in rows) else UNKNOWN


@functools.lru_cache(1 << 16)
def summed(rows: tuple[Row, ...], ranks: tuple[int, ...], where: str) -> Row:
    """Over these ranks, each of which gives one of the rows."""
    holders = tuple(rank for rank, row in zip(ranks, rows, strict=True) if not row.is_zero)
    totals = [
        total._replace(sums=(*total.sums, Sum(where, holders))) if same[1:] else total
        for same in _alike(value for row in rows for value in row.values)
        for total in [_total(same)]
    ]
    # A rank that has lost its account may have given the terms that seem to be missing.
    if any(row.has_more and not any(not value.is_complete for value in row.values) for row in rows):
        totals = [total for total in totals if total.is_complete]
    row = together(rows, totals)
    return (
        row if any(len(each.tokens) > 1 for each in rows) else row._replace(moves=_last([*row.moves, where]))
    )


def beside(rows: tuple[Row, ...], ranks: tuple[int, ...], where: str) -> Row:
    """Each rank gives some of the columns. Those of a layer that is split add up like terms."""
    parts = (
        UNWRITTEN if row.is_zero else row._replace(values=tuple(v for v in row.values if not v.is_complete))
        for row in rows
    )
    return summed(tuple(parts), ranks, where)._replace(has_more=True)
