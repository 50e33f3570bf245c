"""The requests that bring a fault about, as a report holds them."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...common.errors import BadInput
from ..report import stored
from .rounds import Round

_MOST_CANDIDATES, _MOST_AT_ONCE = 64, 256


def read(file: Path) -> list[Round]:
    reproducer = stored.read(file)[0].reproducer
    if not (reproducer and reproducer.rounds):
        raise BadInput(f"{file} holds no requests to replay: its check found no fault after the warmup")
    if any(len(each.prompts) > _MOST_AT_ONCE for each in reproducer.rounds):
        raise BadInput(f"{file} has a round of over {_MOST_AT_ONCE} requests, which is too many to replay")
    return reproducer.rounds


def candidates(last: Round) -> Iterator[Round]:
    """Smaller traffic that may fail as this round did, fewest requests first.

    A fault ends the server, so they are all tried on one, and the first that ends it is the smallest.
    """
    parts = (
        replace(last, prompts=list(chosen))
        for count in range(1, len(last.prompts))
        for chosen in itertools.combinations(last.prompts, count)
    )
    yield from itertools.islice(parts, _MOST_CANDIDATES)
    yield last
