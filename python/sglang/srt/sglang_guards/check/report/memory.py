"""The memory forecast at a glance: one bar for the fullest rank."""

import itertools

from ...common.blocks import Block, Code, Heading, Row, Rows
from . import wording
from .record import Memory, Report

_WIDTH = 50


def section(report: Report) -> list[Block]:
    if not (memory := report.memory):
        return []
    parts = _parts(memory)
    rows = [Row(f"{memory.card_gib:.1f} GiB", [Code(_bar(memory.card_gib, parts))])]
    rows += [Row(f"{mark} {name}", [f"{size:.1f} GiB{remark}"]) for mark, name, size, remark in parts]
    title = f"Memory of rank {memory.rank}, the fullest: a forecast, good to {memory.error_gib:g} GiB"
    return [Heading(title), Rows(rows)]


def in_words(memory: Memory) -> dict[str, str]:
    return {name: f"{size:.1f} GiB{remark}" for _, name, size, remark in _parts(memory)}


def _parts(memory: Memory) -> list[tuple[str, str, float, str]]:
    weights = "W", "Weights", memory.weights_gib, ""
    if memory.free_at_ready_gib is None:
        return [weights]
    cache, graphs, peak = memory.kv_cache_gib or 0, memory.graphs_gib or 0, memory.peak_gib or 0
    other = memory.card_gib - memory.free_at_ready_gib - memory.weights_gib - cache - graphs
    reached = [f"a prompt of {memory.prompt_tokens:,} tokens"] if memory.prompt_tokens else []
    reached += [f"a batch of {memory.requests:,}"] if memory.requests else []
    free = memory.free_at_ready_gib - peak
    parts = [
        weights,
        ("K", "KV cache", cache, f", for {memory.kv_tokens:,} tokens"),
        ("G", "Graphs", graphs, ""),
        # A draft model gives back its copies of the target's embedding and head.
        ("o", "Other", max(other, 0), ": CUDA, NCCL and workspaces"),
    ]
    parts += [("P", "Peak", peak, f", at {wording.listed(reached)}")] if reached else []
    return [*parts, (".", "Free", free, "") if free >= 0 else ("!", "Missing", -free, "")]


def _bar(card: float, parts: list[tuple[str, str, float, str]]) -> str:
    """What does not fit stands after the bracket."""
    parts = [part for part in parts if part[0] != "!"]
    ends = [*itertools.accumulate(size for _, _, size, _ in parts)]
    scale = _WIDTH / max(card, ends[-1])
    bar = ""
    for (mark, *_), end in zip(parts, ends, strict=True):
        bar = bar.ljust(round(end * scale), mark)
    edge = _WIDTH if parts[-1][0] == "." else min(round(card * scale), _WIDTH - (ends[-1] > card))
    return f"[{bar[:edge].ljust(edge, '.')}]{bar[edge:]}"
