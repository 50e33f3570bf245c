"""Finds ranks that wait for one another."""

from collections import defaultdict

from ...launch.server.layout import Layout
from ..report.record import Finding
from ..report.wording import name_ranks
from .timeline import Process, Timeline

_SECONDS = 3
# Ranks that are all in one operation on one group may only be setting it up, which takes NCCL a while.
_SECONDS_IN_THE_SAME_CALL = 60


def deadlock(timeline: Timeline, layout: Layout, now: float) -> list[Finding]:
    """All ranks of a replica wait in a collective, so none is left to let another go on."""
    size = layout.tp * layout.pp
    for first in range(0, layout.ranks, size):
        ranks = {rank: each for rank, each in timeline.ranks.items() if first <= rank < first + size}
        stalls = [
            process.stalled for process in ranks.values() if process.stalled and process.stalled[1].operation
        ]
        if len(stalls) == size > 1:
            calls = {(stall.operation, stall.group) for _, stall in stalls}
            is_alike = len(calls) == 1 and not timeline.passes
            if now - max(since for since, _ in stalls) > (
                _SECONDS_IN_THE_SAME_CALL if is_alike else _SECONDS
            ):
                return [_finding(ranks, timeline.scenario)]
    return []


def _finding(ranks: dict[int, Process], scenario: str) -> Finding:
    # The call that finds no partner holds its rank furthest back. Among equals, an idle rank's is likelier.
    places = {rank: process.stalled[1].where for rank, process in ranks.items() if process.stalled}

    def oddness(rank: int) -> tuple[int, bool, int]:
        process = ranks[rank]
        return (
            2 * len(process.passes) - process.in_pass,
            not (process.in_pass and process.passes[-1].is_idle),
            [*places.values()].count(places[rank]),
        )

    message = f"every rank waits for another. {standing(ranks)}"
    return Finding("hang", sorted(ranks), scenario, places[min(places, key=oddness)], message)


def standing(ranks: dict[int, Process]) -> str:
    """Where each rank is, in words."""
    places: dict[str, list[int]] = defaultdict(list)
    for rank, process in ranks.items():
        stall = process.stalled and process.stalled[1]
        doing = f"in {stall.operation} " if stall and stall.operation else ""
        places[f"{doing}at {stall.where or 'no line of SGLang'}" if stall else "still running"].append(rank)
    return "; ".join(f"{name_ranks(members)}: {place}" for place, members in places.items())
