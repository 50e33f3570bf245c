"""Finds sums that are missing, doubled or mixed, and says which sums were shown to be right."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ...launch.server.layout import Layout
from ...trace.ledger import LM_HEAD, Entry
from ..report.record import Finding, LayerSums
from ..report.wording import listed, name_ranks
from . import rows
from .ledgers import Batch, Use
from .rows import Value
from .timeline import Process, Timeline


class _Outcome(NamedTuple):
    wrong: list[tuple[int, str, str]]  # The rank, the place and the words.
    made: set[str]  # The layers that made terms.
    proved: set[str]


class Sums:
    """Judges each batch once, so that it can be asked often."""

    def __init__(self, timeline: Timeline, layout: Layout) -> None:
        self._timeline, self._layout = timeline, layout
        self._judged: dict[int, int] = defaultdict(int)  # Batches, by the first rank of a stage.
        self._outcomes: dict[tuple[int, ...], _Outcome] = {}
        # By layer, the kinds of step in which it made terms, and those in which their sum was proved.
        self._made: dict[str, set[tuple[bool, bool]]] = defaultdict(set)
        self._proved: dict[str, set[tuple[bool, bool]]] = defaultdict(set)
        self._faults: list[Finding] = []

    def faults(self) -> list[Finding]:
        """At most one, as all that follows from a wrong row is wrong too."""
        stages: dict[int, dict[int, Process]] = defaultdict(dict)
        for rank, process in self._timeline.ranks.items():
            stages[rank - rank % self._layout.tp][rank] = process
        for first, ranks in stages.items():
            done = min(len(process.ledgers) for process in ranks.values())
            for batch in range(self._judged[first], done):
                self._judge(first, ranks, batch)
            self._judged[first] = done
        return self._faults

    def by_layer(self) -> list[LayerSums]:
        """Proved means seen to be right in each kind of step: prefill or not, and in a graph or not."""
        self.faults()
        layers: dict[str, LayerSums] = {}
        for name in sorted(
            self._made, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(6), name)
        ):
            layer = re.sub(r"(\.\d+)\..*", r"\1", name)
            sums = layers.setdefault(layer, LayerSums(layer, [], []))
            (sums.proved if self._made[name] <= self._proved[name] else sums.not_followed).append(name)
        return list(layers.values())

    def _judge(self, first: int, ranks: dict[int, Process], batch: int) -> None:
        key = (first, *(process.ledgers[batch].number for process in ranks.values()))
        if key not in self._outcomes:
            ledgers = {
                rank: process.entries[process.ledgers[batch].number] for rank, process in ranks.items()
            }
            self._outcomes[key] = self._outcome(first, ledgers)
        outcome, told = self._outcomes[key], [process.ledgers[batch] for process in ranks.values()]
        kind = any(each.prefills for each in told), any(each.in_graph for each in told)
        for names, kinds in ((outcome.made, self._made), (outcome.proved, self._proved)):
            for name in names if any(each.is_busy for each in told) else ():
                kinds[name].add(kind)
        if outcome.wrong and not self._faults:
            _, where, words = outcome.wrong[0]
            at_fault = sorted({rank for rank, place, _ in outcome.wrong if place == where})
            self._faults.append(Finding("sum", at_fault, told[0].scenario, where, words))

    def _outcome(self, first: int, ledgers: dict[int, list[Entry]]) -> _Outcome:
        made = {entry.name for entries in ledgers.values() for entry in entries if entry.operation == "term"}
        outcome, world = _Outcome([], made - {LM_HEAD}, set()), self._layout.tp * self._layout.pp
        sound: set[rows.Row] = set()
        for use in Batch(ledgers, first - first % world, self._layout.dp_rank_of).uses():
            if use.row in sound and use.entry.operation != "own":
                continue
            count = len(outcome.wrong)
            outcome.wrong.extend((use.rank, *each) for each in _wrong(use, self._layout.dp_rank_of(use.rank)))
            outcome.proved.update(each.name for each in use.row.values if {*each.weights} == {1})
            if len(outcome.wrong) == count and use.entry.operation != "handed on":
                sound.add(use.row)
        return outcome


def _wrong(use: Use, owner: int) -> Iterator[tuple[str, str]]:
    """The place to look at, and what happened."""
    row, user = use.row, f"{use.entry.name} at {use.entry.where}"
    is_foreign = use.entry.operation == "own" and {token.owner for token in row.tokens} != {owner}
    if len(row.tokens) > 1 or is_foreign:
        held = listed(_token(token, use.first_row) for token in sorted(row.tokens, reverse=True)[:3])
        moves = f". It got its place at {listed(row.moves)}" if row.moves else ""
        holds = f"mixes {held}" if len(row.tokens) > 1 else f"is {held}"
        yield (
            (*row.moves, use.entry.where)[-1 - bool(row.moves)],
            f"row {use.first_row} for {user} {holds}{moves}",
        )
        return
    for value in row.values:
        may_be_summed_later = use.entry.operation == "handed on" and not value.is_complete
        if not may_be_summed_later and (words := _miscounted(value, user)):
            yield value.sums[-1].where if value.sums else value.where, words


def _miscounted(value: Value, user: str) -> str:
    weights, sums = (
        value.weights,
        [f"over {name_ranks([*each.ranks])} at {each.where}" for each in value.sums],
    )
    what, verb = (
        f"the output of {value.name} ({value.where})",
        "gathered" if value.name == LM_HEAD else "summed",
    )
    summed = f"{verb} {', and again '.join(sums)}"
    if not value.is_complete:
        held = f"{sum(map(bool, weights))} of its {len(weights)} terms"
        return f"{what} was {f'only {summed}' if sums else f'never {verb}'}, so {user} gets {held}"
    if not value.is_exact or (max(weights) <= 1 + 1e-6 and math.isclose(min(weights), max(weights))):
        return ""
    if not math.isclose(min(weights), max(weights)):
        return f"{what} was {summed}, so {user} gets some of its terms more often than others"
    times = "twice" if math.isclose(weights[0], 2) else f"{weights[0]:g} times"
    what += ", of which each rank has a whole copy," if len(weights) == 1 else ""
    return f"{what} was {summed}, so it is {times} too large for {user}"


def _token(token: rows.Token, row: int) -> str:
    kinds = {rows.PADDING: "a pad row", rows.NOTHING: "a row that was empty or never written"}
    return kinds.get(token.owner, f"token {row + token.offset} of DP rank {token.owner}")
