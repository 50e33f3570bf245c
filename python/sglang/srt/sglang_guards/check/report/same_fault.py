"""Recognises a fault in another report, which may be of another release."""

import re
from pathlib import Path
from typing import NamedTuple

from . import stored
from .record import Finding

_CALLERS, _MOST_CHARACTERS = 3, 500
# Ranks, sizes, line numbers and the names of requests differ from run to run.
_INCIDENTAL = re.compile(r"(?:\branks? )?[\w-]*\d[\w-]*(?:(?:, ?| and )\d[\w-]*)*")


class Signature(NamedTuple):
    kind: str
    path: str
    source: str | None
    functions: tuple[str, ...]
    words: str


def signature(fault: Finding) -> Signature:
    """Lines move, so it has their text. A helper may fail for many callers, so it has those too."""
    functions = tuple(frame.rpartition(" in ")[2] for frame in fault.stack[: 1 + _CALLERS])
    words = _INCIDENTAL.sub("#", fault.message.partition("\n")[0][:_MOST_CHARACTERS])
    return Signature(fault.kind, fault.where.rpartition(":")[0], fault.source, functions, words)


def read(file: Path) -> frozenset[Signature]:
    """What was known to that report stays known, so each night's can be the next night's input."""
    return frozenset(signature(fault) for each in stored.read(file) for fault in (*each.faults, *each.known))
