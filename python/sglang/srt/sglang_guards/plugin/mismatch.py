"""Puts the difference between ranks' patches into words."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any


def describe(records: Mapping[int, Mapping[str, Any]], silent: Sequence[int]) -> list[str]:
    """A headline and a line for each set of like ranks, or nothing if all agree.

    `records` holds each rank's `version`, `patches` and `node`. The `silent` ranks gave none.
    """
    alike: dict[tuple[str, frozenset[str]], list[int]] = {}
    for rank, record in sorted(records.items()):
        alike.setdefault((record["version"], frozenset(record["patches"])), []).append(rank)
    every = frozenset().union(*(patches for _, patches in alike))
    if not every or (len(alike) == 1 and not silent):
        return []

    lines = ["THE RANKS OF THIS SERVER CARRY DIFFERENT PATCHES"]
    shared = frozenset() if silent else every.intersection(*(patches for _, patches in alike))
    for (version, patches), ranks in alike.items():
        nodes = ", ".join(dict.fromkeys(records[rank]["node"] for rank in ranks))
        sides = (("with", patches - shared), ("without", every - patches))
        differences = [f"{word} {', '.join(sorted(names))}" for word, names in sides if names]
        lines.append(f"  {_ranks(ranks)} on {nodes}: {'; '.join([f'version {version}', *differences])}")
    if silent:
        lines.append(
            f"  {_ranks(silent)}: no patches (sglang-guards is not installed, not loaded or switched off)"
        )
    return [*lines, "Give every node the same SGLang, sglang-guards and SGLANG_GUARDS_* settings."]


def _ranks(ranks: Sequence[int]) -> str:
    spans = []
    for _, run in itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0]):
        first, *rest = (rank for _, rank in run)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(spans)}"
