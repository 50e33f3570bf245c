"""The traffic that makes each rank idle while its peers work."""

import random
from dataclasses import dataclass, replace

from .client import Prompt
from .layout import Layout
from .steering import Steering

_LEAST_LONE = 2
_BURST = 16
# Enough tokens for requests to decode together, though they arrive a step or two apart.
_OVERLAPPING = 4
# Attention TP pads the first, and up to 16 ways it does not pad the second.
_ODD, _EVEN = 9, 16


@dataclass(frozen=True)
class Scenario:
    """Rounds run one after another, and the prompts of a round all at once."""

    name: str
    rounds: list[list[Prompt]]
    steering: Steering = Steering.NONE


def for_layout(layout: Layout, with_values: bool) -> list[Scenario]:
    """Each lone prompt goes to every DP rank and is in the burst again, so its outputs can be compared."""

    def prompt(length: int, turn: int) -> Prompt:
        tokens = tuple(random.Random(length).choices(range(10, 200), k=length))
        dp_rank = turn % layout.dp_ranks if layout.dp_ranks > 1 else None
        return Prompt(tokens, dp_rank, new_tokens=4 if with_values else 2, logprobs=with_values)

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
    return [
        Scenario("lone-odd", [[prompt(_ODD, turn)] for turn in turns]),
        Scenario("lone-even", [[prompt(_EVEN, turn)] for turn in turns]),
        *([Scenario("half-idle", half_idle)] if layout.attention_dp > 2 else []),
        Scenario("burst", [[prompt(3 + turn, turn) for turn in range(_BURST)]]),
        Scenario("no-graph", half_idle if layout.attention_dp > 2 else in_turn, Steering.EAGER),
        Scenario("lengths", stretched, Steering.STRETCH),
        Scenario("lengths-eager", stretched, Steering.STRETCH | Steering.EAGER),
    ]
