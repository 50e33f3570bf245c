"""Finds a request whose two halves wait for each other at different ranks."""

from ...launch.server.layout import Layout
from ..report.record import Finding
from .timeline import Timeline

_SECONDS_TO_FOLLOW = 3  # For a decode server to learn that a request has moved.


def has_taken_any(decode: Timeline) -> bool:
    return any(stage == "taken" for _, stage in decode.handovers)


def misrouted(prefill: Timeline, layout: Layout, decode: Timeline, now: float) -> list[Finding]:
    """`layout` is the prefill server's."""
    for (room, stage), awaited in decode.handovers.items():
        if stage != "awaited" or not (offered := prefill.handovers.get((room, "offered"))):
            continue
        offer, wait = (max(side, key=lambda each: each.moment) for side in (offered, awaited))
        holder = layout.dp_rank_of(offer.rank)
        if holder != wait.event.dp_rank and now - max(offer.moment, wait.moment) > _SECONDS_TO_FOLLOW:
            message = (
                f"a request waits on the prefill server's DP rank {holder}, while rank {wait.rank} of the"
                f" decode server expects its cache from DP rank {wait.event.dp_rank}."
                " Both wait until they time out"
            )
            has_moved = len({layout.dp_rank_of(each.rank) for each in offered}) > 1
            signs = ["moved-to-another-rank"] * has_moved
            return [Finding("transfer", [], decode.scenario, wait.event.where, message, signs=signs)]
    return []
