"""The traffic that makes each rank idle while its peers work."""

import random
from dataclasses import dataclass

from .client import Prompt
from .layout import Layout

_LEAST_LONE = 2
_BURST = 16


@dataclass(frozen=True)
class Scenario:
    """Rounds run one after another, and the prompts of a round all at once."""

    name: str
    rounds: list[list[Prompt]]


def for_layout(layout: Layout) -> list[Scenario]:
    # Unseeded, so that no prefix cache shortens a prompt, not even on a server that was checked before.
    draw = random.Random()

    def prompt(length: int, turn: int) -> Prompt:
        dp_rank = turn % layout.dp_ranks if layout.dp_ranks > 1 else None
        return Prompt(tuple(draw.choices(range(10, 200), k=length)), dp_rank)

    turns = range(max(layout.dp_ranks, _LEAST_LONE))
    return [
        # An odd length is padded under attention TP, and 16 under none up to 16 ways.
        Scenario("lone-odd", [[prompt(9, turn)] for turn in turns]),
        Scenario("lone-even", [[prompt(16, turn)] for turn in turns]),
        Scenario("burst", [[prompt(3 + turn, turn) for turn in range(_BURST)]]),
    ]
