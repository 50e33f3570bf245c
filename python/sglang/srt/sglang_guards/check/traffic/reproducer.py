"""The requests that bring a fault about, as a report holds them."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ...common.errors import BadInput
from ..report import stored
from .rounds import Round

_MOST_CANDIDATES = 64


class _Reproducer(msgspec.Struct):
    rounds: Annotated[list[Round], msgspec.Meta(min_length=1)]


class _Report(msgspec.Struct):
    format: int
    reproducer: _Reproducer | None = None


def to_field(rounds: list[Round], is_smallest: bool) -> dict[str, Any]:
    return {"smallest": is_smallest, "rounds": msgspec.to_builtins(rounds)}


def read(file: Path) -> list[Round]:
    report = stored.read(file, _Report)
    if report.reproducer is None:
        raise BadInput(f"{file} holds no requests to replay: its check found no fault after the warmup")
    return report.reproducer.rounds


def candidates(last: Round) -> Iterator[Round]:
    """Smaller traffic that may fail as this round did, fewest requests first.

    A fault ends the server, so they are all tried on one, and the first that ends it is the smallest.
    """
    parts = (
        Round(list(chosen), last.override)
        for count in range(1, len(last.prompts))
        for chosen in itertools.combinations(last.prompts, count)
    )
    yield from itertools.islice(parts, _MOST_CANDIDATES)
    yield last
