"""Compares the ranks that serve the same requests: what they draw, and their collectives on the host."""

from collections import Counter, defaultdict

from ...launch.server.layout import Layout
from ...trace import events
from ..report.record import Finding
from ..report.wording import name_ranks
from .timeline import Timeline

_Peers = tuple[int, ...]
_NO_SYNC = "and no collective then makes the ranks agree"


class Peers:
    """Remembers what it has read, so that it can be asked often."""

    def __init__(self, timeline: Timeline, layout: Layout) -> None:
        self._timeline, self._layout = timeline, layout
        self._read = Counter[int]()
        self._faults: list[Finding] = []
        self._notes: dict[str, str] = {}  # By kernel.
        self._first_draws: dict[tuple[_Peers, int, bool], tuple[int, events.Drawn]] = {}
        # Before each batch, by rank: its calls by place, and whether it has begun the batch.
        self._calls: dict[tuple[_Peers, int], dict[int, tuple[Counter[str], bool]]] = defaultdict(dict)

    def faults(self) -> list[Finding]:
        """The first only, as the others follow from it."""
        for rank, process in self._timeline.ranks.items():
            unread = process.shared[self._read[rank] :]
            self._read[rank] += len(unread)
            peers = self._peers_of(rank) if unread else ()
            for scenario, batch, event in unread if len(peers) > 1 else ():
                if isinstance(event, events.Drawn):
                    self._take_draw(rank, peers, scenario, batch, event)
                else:
                    self._take_calls(rank, peers, scenario, event)
        return self._faults[:1]

    def notes(self) -> list[str]:
        self.faults()
        return list(self._notes.values())

    def _peers_of(self, rank: int) -> _Peers:
        size = self._layout.tp // self._layout.attention_dp
        return tuple(range(rank - rank % size, rank - rank % size + size))

    def _take_draw(self, rank: int, peers: _Peers, scenario: str, batch: int, drawn: events.Drawn) -> None:
        other, first = self._first_draws.setdefault((peers, batch, drawn.is_lengths), (rank, drawn))
        outcome = "accept different numbers of draft tokens" if drawn.is_lengths else "pick different tokens"
        if first.states and drawn.states and first.states != drawn.states:
            sides = (
                f"{name_ranks([number])}: draw {each.states[-1][1]} of seed {each.states[-1][0]}"
                for number, each in sorted(((other, first), (rank, drawn)), key=lambda pair: pair[0])
            )
            message = f"ranks that share a request {outcome}, as their generators differ, {_NO_SYNC}. "
            self._faults.append(
                Finding("sampling", [*peers], scenario, drawn.where, message + "; ".join(sides))
            )
        elif drawn.kernel:
            cause = f"{drawn.kernel} rounds differently at each call, {_NO_SYNC}"
            if drawn.is_lengths:
                message = f"ranks that share a request may {outcome}: {cause}."
                message += " Their next batches then differ in size, and they hang"
                self._faults.append(Finding("sampling", [*peers], scenario, drawn.where, message))
            else:
                # It takes a draw on the very edge between two tokens, and the batches keep their sizes.
                note = f"Ranks that share a sampled request may in rare cases {outcome}"
                self._notes[drawn.kernel] = f"{note}: at {drawn.where}, {cause}."

    def _take_calls(self, rank: int, peers: _Peers, scenario: str, calls: events.HostCalls) -> None:
        # A wider group's ranks may not run the same batches.
        first, made = rank - rank % (self._layout.tp * self._layout.pp), Counter[str]()
        for members, where, count in calls.made:
            made[where] += count * all(first + member in peers for member in members)
        told = self._calls[peers, calls.batch]
        told[rank] = made, calls.begins
        ahead = max(told, key=lambda number: told[number][0].total())
        most = told[ahead][0]
        # A rank that has begun the batch makes no more calls before it.
        if behind := [
            number for number, (its, begun) in told.items() if begun and its.total() < most.total()
        ]:
            ((where, _),) = (most - told[behind[0]][0]).most_common(1)
            message = (
                f"the ranks part ways on the host. {name_ranks([ahead])}: a collective at {where};"
                f" {name_ranks(sorted(behind))}: began a batch without it"
            )
            self._faults.append(Finding("collective", [*peers], scenario, where, message))
