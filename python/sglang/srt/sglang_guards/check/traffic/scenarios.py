"""The traffic that makes each rank idle while its peers work."""

import random
from dataclasses import dataclass, replace

from ...launch.server.layout import Layout
from ...launch.step_override import StepOverride
from .client import Prompt

_LEAST_LONE, _MOST_LONE = 2, 8
_BURST = 16
_ENDLESS = 1000
# Enough tokens for requests to decode together, though they arrive a step or two apart.
_OVERLAPPING = 4
# Attention TP pads the first, and up to 16 ways it does not pad the second.
_ODD, _EVEN = 9, 16


@dataclass(frozen=True)
class Scenario:
    """Rounds run one after another, and the prompts of a round all at once."""

    name: str
    rounds: list[list[Prompt]]
    override: StepOverride = StepOverride.NONE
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


def for_layout(layout: Layout, server: Traits) -> list[Scenario]:
    """Each lone prompt goes to every DP rank and is in the burst again, so its outputs can be compared."""

    def prompt(length: int, turn: int) -> Prompt:
        tokens = tuple(random.Random(length).choices(range(10, 200), k=length))
        dp_rank = turn % layout.dp_ranks if layout.dp_ranks > 1 else None
        return Prompt(tokens, dp_rank, new_tokens=4 if server.has_values else 2, logprobs=server.has_values)

    turns = range(max(layout.dp_ranks, _LEAST_LONE))
    # SGLang pads an idle rank only while at least half of the ranks decode. One of two already is half.
    shifts = 2 + layout.attention_dp % 2
    half_idle = [
        [replace(prompt(_ODD, turn), new_tokens=_OVERLAPPING) for turn in turns if turn % shifts != shift]
        for shift in range(shifts)
    ]
    # One token comes from the prefill, and one from the step at each length. Their values mean nothing.
    stretched = [[replace(prompt(_ODD, 0), new_tokens=4, logprobs=False)]]
    in_turn = [[prompt(_ODD, turn)] for turn in turns[:_LEAST_LONE]]
    # Above DP2, a lone request leaves its peers with no rows, and only half of the ranks at work pad them.
    eager = [*half_idle, in_turn[0]] if layout.attention_dp > 2 else in_turn
    # A busy rank is padded too, up to a busier peer.
    uneven = [replace(prompt(_ODD, turn), new_tokens=_OVERLAPPING) for turn in (0, *turns)]
    # The shortest prompt, and one short of what attention TP pads to.
    edges = [[replace(prompt(length, turn), new_tokens=1)] for turn, length in enumerate((1, _EVEN - 1))]
    long = replace(prompt((server.chunk or 0) + _ODD, 0), new_tokens=1)
    endless = replace(prompt(_EVEN, 0), new_tokens=min(_ENDLESS, server.room), logprobs=False)
    # The LM head then gets a row for each token, not for each request.
    scored = [[replace(prompt(_ODD, 1), logprobs=False, scored=True)]]
    # Every rank runs every step, so a turn for each would make a simulation's time grow with their square.
    lone = turns if server.has_values else turns[:: -(-len(turns) // _MOST_LONE)]
    return [
        Scenario("lone-odd", [[prompt(_ODD, turn)] for turn in lone]),
        Scenario("lone-even", [[prompt(_EVEN, turn)] for turn in lone]),
        *([Scenario("half-idle", half_idle)] if layout.attention_dp > 2 else []),
        Scenario("edges", edges),
        *([Scenario("scored", scored, optional=True)] if server.prefills else []),
        Scenario("mixed", [[prompt(_ODD, 1)]], meanwhile=endless),
        *([Scenario("chunked", [[long]])] if server.chunk else []),
        *([Scenario("image", [[replace(prompt(0, 1), image=True)]])] if server.takes_images else []),
        Scenario("burst", [[prompt(3 + turn, turn) for turn in range(_BURST)]]),
        Scenario("no-graph", [*eager, uneven], StepOverride.EAGER),
        Scenario("lengths", stretched, StepOverride.STRETCH),
        Scenario("lengths-eager", stretched, StepOverride.STRETCH | StepOverride.EAGER),
    ]
