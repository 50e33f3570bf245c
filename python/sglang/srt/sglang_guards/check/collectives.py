"""Compares the collectives that the ranks of a group have called."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..trace.events import Collective
from .render import name_ranks
from .report import Finding
from .timeline import Group, Timeline

Calls = Sequence[tuple[str, Collective]]


class Comparison:
    """Remembers how far the ranks agree, so that it can be asked often."""

    def __init__(self, timeline: Timeline, ranks_per_replica: int) -> None:
        self._timeline, self._world = timeline, ranks_per_replica
        self._agreed: dict[tuple[int, Group], int] = defaultdict(int)

    def disagreements(self, finished: bool = False) -> list[Finding]:
        """With `finished`, no more calls will come, so a missing one counts too."""
        groups: dict[tuple[int, Group], dict[int, Calls]] = {}
        ranks = self._timeline.ranks
        for rank, process in ranks.items():
            first = rank - rank % self._world
            for group in process.collectives:
                members = [first + member for member in group[1] if first + member in ranks]
                groups[first, group] = {
                    member: ranks[member].collectives.get(group, []) for member in members
                }
        found = []
        for key, calls in groups.items():
            self._agreed[key] = position = agreed_length(calls, self._agreed[key])
            lengths = [len(made) for made in calls.values()]
            if position < (max(lengths) if finished else min(lengths)):
                found.append(_describe(calls, position))
        return found


def _signature(call: Collective) -> tuple[object, ...]:
    return call.operation, call.dtype, *call.elements


def agreed_length(calls: Mapping[int, Calls], start: int = 0) -> int:
    """How many calls from the beginning every rank has made alike."""
    shortest = min(map(len, calls.values()))
    for position in range(start, shortest):
        if len({_signature(made[position][1]) for made in calls.values()}) > 1:
            return position
    return shortest


def _describe(calls: Mapping[int, Calls], position: int) -> Finding:
    sides: dict[str, list[int]] = defaultdict(list)
    for rank, made in calls.items():
        if position < len(made):
            call = made[position][1]
            sides[f"{call.operation} of {call.elements} {call.dtype} at {call.where}"].append(rank)
        else:
            sides["no call"].append(rank)
    scenario, first = next(made[position] for made in calls.values() if position < len(made))
    message = "; ".join(f"{name_ranks(ranks)}: {what}" for what, ranks in sides.items())
    return Finding("collective", sorted(calls), scenario, first.where, f"the ranks part ways. {message}")
