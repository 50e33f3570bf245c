"""The traffic that makes each rank idle while its peers work."""

import random
from dataclasses import dataclass

from .client import Prompt
from .layout import Layout

_LEAST_LONE = 2
_BURST = 16
# Attention TP pads the first, and up to 16 ways it does not pad the second.
_ODD, _EVEN = 9, 16


@dataclass(frozen=True)
class Scenario:
    """Rounds run one after another, and the prompts of a round all at once."""

    name: str
    rounds: list[list[Prompt]]


def for_layout(layout: Layout, with_values: bool) -> list[Scenario]:
    """Each lone prompt goes to every DP rank and is in the burst again, so its outputs can be compared."""

    def prompt(length: int, turn: int) -> Prompt:
        tokens = tuple(random.Random(length).choices(range(10, 200), k=length))
        dp_rank = turn % layout.dp_ranks if layout.dp_ranks > 1 else None
        return Prompt(tokens, dp_rank, new_tokens=4 if with_values else 2, logprobs=with_values)

    turns = range(max(layout.dp_ranks, _LEAST_LONE))
    return [
        Scenario("lone-odd", [[prompt(_ODD, turn)] for turn in turns]),
        Scenario("lone-even", [[prompt(_EVEN, turn)] for turn in turns]),
        Scenario("burst", [[prompt(3 + turn, turn) for turn in range(_BURST)]]),
    ]
