"""The fixed traffic, which makes each rank idle while its peers work."""

import math
from dataclasses import dataclass, replace

from ...launch.server.layout import Layout
from ...launch.step_override import StepOverride
from . import sampling
from .rounds import Prompt, Round, tokens

NOISE = "noise"
_BURST = 16
_ENDLESS = 1000
_MOST_TO_EVICT = 1 << 18
# Enough tokens for requests to decode together, though they arrive a step or two apart.
_OVERLAPPING = 4
# Attention TP pads the first, and up to 16 ways it does not pad the second.
_ODD, _EVEN = 9, 16
# Batches around those two that attention TP does not pad either.
_UNPADDED = ((_ODD, 7), (_EVEN, 32), (_EVEN, _ODD, 7, 32), (7, 23, _ODD, 41, _EVEN, 48, 64, 112))


@dataclass(frozen=True)
class Scenario:
    name: str
    rounds: list[Round]
    meanwhile: Prompt | None = None  # It decodes through all the rounds, and is then aborted.
    optional: bool = False  # Some servers refuse such requests.


@dataclass(frozen=True)
class Traits:
    """Of the server."""

    has_values: bool
    takes_images: bool = False
    prefills: bool = True
    chunk: int | None = None
    room: int = _ENDLESS
    page: int = 1
    has_grammars: bool = False
    has_prefill_graphs: bool = False
    host_cache_after: int = 0  # With a cache on the host: the tokens that the one on the device holds.
    takes_audio: bool = False
    has_draft: bool = False


def for_layout(layout: Layout, server: Traits) -> list[Scenario]:
    """Each lone prompt is in other scenarios again, so its outputs can be compared."""

    def prompt(length: int, turn: int, new_tokens: int = 4 if server.has_values else 2) -> Prompt:
        dp_rank = turn % layout.dp_ranks if layout.dp_ranks > 1 else None
        return Prompt(tokens(length, text=length), dp_rank, new_tokens, logprobs=server.has_values)

    def scenario(
        name: str, rounds: list[list[Prompt]], override: StepOverride = StepOverride.NONE
    ) -> Scenario:
        return Scenario(name, [Round(prompts, override) for prompts in rounds])

    turns = range(max(layout.dp_ranks, 2))
    # SGLang pads an idle rank only while at least half of the ranks decode. One of two already is half.
    shifts = 2 + layout.attention_dp % 2
    half_idle = [[prompt(_ODD, turn) for turn in turns if turn % shifts != shift] for shift in range(shifts)]
    # One token comes from the prefill, and one from the step at each length. Their values mean nothing.
    stretched = [[replace(prompt(_ODD, 0, 4), logprobs=False)]]
    in_turn = [[prompt(_ODD, turn)] for turn in turns[:2]]
    # Above DP2, a lone request leaves its peers with no rows, and only half of the ranks at work pad them.
    idling = [*half_idle, in_turn[0]] if layout.attention_dp > 2 else in_turn
    # Busy ranks are padded too, up to a busier peer. Its 16 tokens fit the small prefill graph.
    one_each = [prompt(_ODD, turn, _OVERLAPPING) for turn in turns]
    # The late one prefills while the others decode.
    uneven = [[prompt(_EVEN - _ODD, 0, _OVERLAPPING), *one_each, replace(prompt(_EVEN, 1, 1), arrives=2)]]
    if layout.nodes > 1:
        # Node 0 may see no DP rank but the first, so that one must also have a busier peer.
        uneven.insert(0, [prompt(_EVEN - _ODD, 1, _OVERLAPPING), *one_each])
    # Two requests are the fewest that SGLang recasts for a prefill graph, and only while no rank idles.
    pairs = [replace(each, logprobs=False) for each in one_each * 2 if each.dp_rank != 1]
    recast = [[*pairs, replace(prompt(_EVEN, 1, 1), logprobs=False, arrives=2)]]
    may_recast = server.prefills and server.has_prefill_graphs and layout.attention_dp > 1
    # The shortest prompt, and one short of what attention TP pads to.
    edges = [[prompt(length, turn, 1)] for turn, length in enumerate((1, _EVEN - 1))]
    endless = replace(prompt(_EVEN, 0, min(_ENDLESS, server.room)), logprobs=False)
    # The LM head then gets a row for each token, not for each request.
    scored = scenario("scored", [[replace(prompt(_ODD, 1), logprobs=False, scored=True)]])
    # Every rank runs every step, so a turn for each would make a simulation's time grow with their square.
    odd, even = (turns, turns) if server.has_values else ((0, -1), (1, -2))
    sizes = (*_UNPADDED, (_ODD,), (_EVEN,)) if layout.tp == layout.attention_dp else _UNPADDED
    no_idling = [[prompt(length, turn) for turn in turns for length in batch] for batch in sizes]
    chosen = [
        server.has_values and scenario(NOISE, no_idling),
        scenario("lone-odd", [[prompt(_ODD, turn)] for turn in odd]),
        scenario("lone-even", [[prompt(_EVEN, turn)] for turn in even]),
        layout.attention_dp > 2 and scenario("half-idle", half_idle),
        scenario("uneven", uneven + recast * may_recast),
        scenario("edges", edges),
        server.prefills and replace(scored, optional=True),
        replace(scenario("mixed", [[prompt(_ODD, 1)]]), meanwhile=endless),
        server.chunk and scenario("chunked", [[prompt(server.chunk + _ODD, 0, 1)]]),
        server.takes_images and scenario("image", [[replace(prompt(0, 1), image=True)]]),
        server.takes_audio
        and replace(scenario("audio", [[replace(prompt(0, 1), audio=True)]]), optional=True),
        0 < server.host_cache_after <= _MOST_TO_EVICT
        and scenario("host-cache", _evicting(prompt(0, 0, 1), server)),
        layout.tp > layout.attention_dp
        and Scenario("sampling", sampling.rounds(prompt(_ODD, 1, 3), server.has_draft), optional=True),
        scenario("burst", [[prompt(3 + turn, turn) for turn in range(_BURST)]]),
        scenario("no-graph", [*idling, *uneven], StepOverride.EAGER),
        scenario("lengths", stretched, StepOverride.STRETCH),
        scenario("lengths-eager", stretched, StepOverride.STRETCH | StepOverride.EAGER),
    ]
    return [each for each in chosen if isinstance(each, Scenario)]


def _evicting(like: Prompt, server: Traits) -> list[list[Prompt]]:
    """A prefix, used often enough for any write policy, then as much as the device holds, then the prefix."""
    like = replace(like, logprobs=False)
    kept = replace(
        like, tokens=tokens(min(4 * max(server.page, 128) + 1, server.room), text=0), shares_prefix=True
    )
    length = min(server.room, server.host_cache_after // 2)
    filling = [replace(like, tokens=tokens(length, text=1))] * math.ceil(server.host_cache_after / length)
    return [[each] for each in (kept, kept, kept, *filling, kept)]


def eager_steps(count: int, layout: Layout) -> Round:
    """One request with that many decode steps, each of which may pose as any length."""
    prompt = Prompt(tokens(_ODD, text=_ODD), 0 if layout.dp_ranks > 1 else None, count + 1, logprobs=False)
    return Round([prompt], StepOverride.STRETCH | StepOverride.EAGER)


def hostile(fixed: list[Scenario]) -> list[Scenario]:
    """The eager padded steps again, with values in the pad rows that no real row would survive meeting."""
    (padded,) = (each.rounds for each in fixed if each.name == "no-graph")
    fills = {"huge-padding": StepOverride.HUGE_PADDING, "nan-padding": StepOverride.NAN_PADDING}
    return [
        Scenario(name, [replace(each, override=each.override | fill) for each in (padded[0], padded[-1])])
        for name, fill in fills.items()
    ]
