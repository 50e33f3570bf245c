"""Whether the whole model fits, from the ranks' own figures, and what would make it fit."""

import math
from dataclasses import dataclass, replace

from ...launch.server.layout import MOST_RANKS, Layout
from ...trace.events import Peak, Sized
from ..report.record import Finding, Memory
from .timeline import Process

PROMPT, BATCH = "longest-prompt", "largest-batch"
_GIB = 1 << 30
# In GiB. What NCCL takes depends on the links between the cards.
_ERROR_OF_ONE_RANK, _ERROR_OF_SEVERAL = 0.5, 1.5
# For advice: a cache worth having, and room for the steps beside it.
_LEAST_CACHE, _LEAST_SPARE = 4 * _GIB, 4 * _GIB
_LEAST_TOKENS = 256


@dataclass
class Forecast:
    memory: Memory
    faults: list[Finding]
    warnings: list[Finding]


def need(process: Process) -> int:
    return max((peak.need for batches in process.peaks.values() for peak in batches), default=0)


def fullest(ranks: dict[int, Process]) -> int | None:
    return max(
        (rank for rank in ranks if ranks[rank].sized), key=lambda rank: need(ranks[rank]), default=None
    )


def _worst(batches: list[Peak], total: int) -> Peak:
    """The highest need, at the place where a real server would stop."""
    highest = max(batches, key=lambda peak: peak.need)
    return replace(next((peak for peak in batches if peak.need > total), highest), need=highest.need)


def forecast(
    rank: int,
    sized: Sized,
    batches: dict[str, list[Peak]],
    layout: Layout,
    sent: dict[str, int],
    has_own_limit: bool,
) -> Forecast:
    """`sent` has the prompt's tokens and the batch's requests.

    SGLang's own limit on requests is thousands, which many a server never sees. So running out there is a
    fault only if the command has its own limit.
    """
    peaks = {scenario: _worst(each, sized.total) for scenario, each in batches.items()}
    error = _ERROR_OF_ONE_RANK if layout.tp * layout.pp == 1 else _ERROR_OF_SEVERAL
    found = Forecast(Memory(rank, _gib(sized.total), _gib(sized.weights), error), [], [])
    if sized.ready:
        memory = found.memory
        memory.kv_cache_gib, memory.kv_tokens = _gib(sized.cache), sized.kv_tokens
        memory.graphs_gib, memory.free_at_ready_gib = _gib(sized.graphs), _gib(sized.total - sized.ready)
        counted = [name for name in sent if name in peaks]
        if BATCH in counted and PROMPT in counted and not has_own_limit and peaks[BATCH].need > sized.total:
            counted.remove(BATCH)
        if counted:
            memory.peak_gib = _gib(max(max(peaks[name].need for name in counted) - sized.ready, 0))
            memory.prompt_tokens, memory.requests = (
                sent[name] if name in counted else None for name in (PROMPT, BATCH)
            )
    if not sized.ready and (sized.no_room_at or sized.before + sized.weights > sized.total):
        found.faults.append(_weights_too_large(rank, sized, peaks.get("startup"), layout))
        return found
    for scenario, peak in peaks.items():
        short = peak.need - sized.total
        if short > -error * _GIB:
            finding = _running_out(rank, scenario, batches[scenario], sized, layout, sent, int(error * _GIB))
            is_sure = short > error * _GIB and (scenario != BATCH or has_own_limit)
            if is_sure:
                return Forecast(found.memory, [finding], [])
            found.warnings.append(finding)
    return found


def _gib(size: int) -> float:
    return round(size / _GIB, 2)


def _amount(size: int) -> str:
    return f"{_gib(size)} GiB" if size >= _GIB else f"{math.ceil(size / 2**20)} MiB"


def _weights_too_large(rank: int, sized: Sized, peak: Peak | None, layout: Layout) -> Finding:
    room = sized.total - sized.before
    need = f"the weights need {_gib(sized.weights)} GiB a rank, and"
    if sized.weights > room:
        where, message = peak.where if peak else "", f"{need} the card has room for {_gib(room)}"
    else:
        static = _gib(int(room * sized.fraction))
        budget = f"--mem-fraction-static {sized.fraction:g} gives them and the cache {static}"
        where, message = sized.no_room_at, f"{need} {budget}, which leaves the cache too little"
    ways = []
    # A cache of recurrent states may need more than any token cache would.
    fraction = math.ceil(100 * max((sized.weights + _LEAST_CACHE) / room, sized.fraction + 0.02)) / 100
    if room * (1 - fraction) >= _LEAST_SPARE:
        ways.append(f"--mem-fraction-static {fraction:g} or more")
    return Finding(
        "memory", [rank], "startup", where, message, advice=_advice([*ways, *_more_ranks(sized, layout)])
    )


def _more_ranks(sized: Sized, layout: Layout) -> list[str]:
    room, ranks = sized.total - sized.before - _LEAST_CACHE - _LEAST_SPARE, layout.tp
    while (ranks := 2 * ranks) <= max(MOST_RANKS, 2 * layout.tp):
        if (weights := sized.weights - sized.divided + sized.divided * layout.tp // ranks) <= room:
            return [f"{ranks * layout.pp} ranks, each with about {weights / _GIB:.0f} GiB of weights"]
    return []


def _running_out(
    rank: int,
    scenario: str,
    batches: list[Peak],
    sized: Sized,
    layout: Layout,
    sent: dict[str, int],
    error: int,
) -> Finding:
    peak = _worst(batches, sized.total)
    short = peak.need - sized.total
    doing = {
        PROMPT: f"a prompt of {sent.get(PROMPT, 0):,} tokens",
        BATCH: f"a batch of {sent.get(BATCH, 0):,}",
    }
    message = (
        f"{doing.get(scenario, 'the start')} needs {_gib(peak.need)} GiB of the card's {_gib(sized.total)}"
    )
    if short > 0:
        message += f"; it asks for {_amount(peak.asked)} here, with {_amount(peak.room)} free"
    if abs(short) <= error:
        message += ". That is within the forecast's error, so it may or may not run out"
    ways, shrink = [], short + error
    if sized.cache - shrink >= min(_LEAST_CACHE, sized.cache // 2):
        # --max-total-tokens may have kept the cache smaller than the fraction allows.
        held = min(sized.fraction, (sized.weights + sized.cache) / (sized.total - sized.before))
        fraction = math.floor(1000 * (held - shrink / (sized.total - sized.before))) / 1000
        ways.append(f"--mem-fraction-static {fraction:g} or less")
    room = sized.total - error - sized.ready
    if scenario == PROMPT:
        ways += _shorter(
            [each.need - sized.ready for each in batches], room, sized.chunk, sent[PROMPT], layout
        )
    if scenario == BATCH and (requests := sent[BATCH] * room // max(peak.need - sized.ready, 1)) > 0:
        ways.append(f"--max-running-requests {requests * layout.attention_dp} or less")
    advice = _advice(ways or _more_ranks(sized, layout))
    return Finding("memory", [rank], scenario, peak.where, message, advice=advice)


def _shorter(chunks: list[int], room: int, chunk: int, prompt: int, layout: Layout) -> list[str]:
    """What the first two chunks take is a chunk's own. What later ones add comes with the context."""
    own, most = max(*chunks[:2], 1), max(*chunks, 1)
    if most - own < room:
        size = min(chunk if chunk > 0 else prompt, prompt) * (room - (most - own)) // own
        return [f"--chunked-prefill-size {_power_of_two(size) * layout.attention_dp}"] * (
            size >= _LEAST_TOKENS
        )
    length = prompt * (room - own) // max(most - own, 1)
    return [f"--context-length {_power_of_two(length)}"] * (length >= _LEAST_TOKENS)


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)


def _advice(ways: list[str]) -> str:
    fit = f"It should fit with {', or with '.join(ways)}." if ways else "It needs cards with more memory."
    return f"{fit} If the layout is scaled down on purpose, pass --skip-fit."
