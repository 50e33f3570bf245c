"""Compares the collectives that the ranks of a group have called."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..report.record import Finding
from ..report.wording import name_ranks
from .timeline import CollectiveCall, Group, Timeline

Calls = Mapping[int, Sequence[CollectiveCall]]


class Comparison:
    """Remembers how far the ranks agree, so that it can be asked often."""

    def __init__(self, timeline: Timeline, ranks_per_replica: int) -> None:
        self._timeline, self._world = timeline, ranks_per_replica
        self._agreed: dict[tuple[int, Group], int] = defaultdict(int)

    def disagreements(self, finished: bool = False) -> list[Finding]:
        """With `finished`, no more calls will come, so any missing one counts."""
        groups: dict[tuple[int, Group], Calls] = {}
        ranks = self._timeline.ranks
        for rank, process in ranks.items():
            first = rank - rank % self._world
            for group in process.collectives:
                if (first, group) not in groups:
                    members = [first + member for member in group[1] if first + member in ranks]
                    groups[first, group] = {n: ranks[n].collectives.get(group, []) for n in members}
        found = []
        for key, calls in groups.items():
            self._agreed[key] = position = agreed_length(calls, self._agreed[key])
            due = [made[position] for made in calls.values() if position < len(made)]
            silent = [rank for rank, made in calls.items() if position >= len(made)]
            # A rank that has finished the batch will never make a call that belongs to it.
            skipped = any(call.batch < ranks[rank].batches for call in due for rank in silent)
            if due and (finished or skipped or not silent):
                found.append(_describe(calls, _where_they_part(calls, position)))
        return found


def _meet(calls: Sequence[CollectiveCall]) -> bool:
    """Lines may differ, since an idle rank has its own path through a layer."""
    events = [call.event for call in calls]
    signatures = {(e.library, e.operation, e.dtype, *e.elements) for e in events}
    layers = {event.layer for event in events} - {None}
    return len(signatures) == 1 and len(layers) <= 1 and len({call.batch for call in calls}) == 1


def agreed_length(calls: Calls, start: int = 0) -> int:
    """How many calls from the beginning every rank has made alike."""
    shortest = min(map(len, calls.values()))
    for position in range(start, shortest):
        if not _meet([made[position] for made in calls.values()]):
            return position
    return shortest


def _where_they_part(calls: Calls, position: int) -> int:
    """Calls that fit by chance can hide a skipped one for a while. They come from different lines."""
    batch = min(made[position].batch for made in calls.values() if position < len(made))
    while position:
        before = [made[position - 1] for made in calls.values()]
        if before[0].batch != batch or len({call.event.callers for call in before}) == 1:
            break
        position -= 1
    return position


def _describe(calls: Calls, position: int) -> Finding:
    due = {rank: made[position] for rank, made in calls.items() if position < len(made)}
    first = min(due.values(), key=lambda call: (call.batch, call.event.layer or 0))
    together = [call for call in due.values() if call.batch == first.batch]
    alike = len({(call.event.operation, *call.event.elements) for call in together}) == 1
    by_library = alike and len({call.event.library for call in together}) > 1
    sides: dict[str, list[int]] = defaultdict(list)
    for rank in calls:
        call = due.get(rank)
        words = _words(call, by_library) if call and call.batch == first.batch else "no call in this batch"
        sides[words].append(rank)
    message = "; ".join(f"{name_ranks(ranks)}: {what}" for what, ranks in sides.items())
    mixed = len({call.replayed for call in together}) > 1
    headline = "some ranks replay a graph while others run eagerly" if mixed else "the ranks part ways"
    headline = "in a draft model: " * first.event.in_draft + headline
    where = first.event.where
    if mixed and (refused_at := next(filter(None, (call.refused_at for call in together)), None)):
        where, headline = refused_at, f"{headline}, as {refused_at} decided"
    signs = ["graph-beside-eager"] * mixed + ["in-draft"] * first.event.in_draft
    towers = {call.event.in_tower.rpartition(":")[0] for call in together if call.event.in_tower}
    signs += [f"in-tower:{path}" for path in sorted(towers)]
    return Finding("collective", sorted(calls), first.scenario, where, f"{headline}. {message}", signs=signs)


def _words(call: CollectiveCall, with_library: bool) -> str:
    event = call.event
    words = f"{event.operation} of {event.elements} {event.dtype} at {event.where}"
    words += "" if event.layer is None else f" in layer {event.layer}"
    words += f" in the tower at {event.in_tower}" * bool(event.in_tower)
    words += f", through {event.library}" * with_library
    return words + ", replayed from a graph" * call.replayed
