"""Requests, and the rounds in which they are sent. A report holds these, so add fields and change none."""

import random
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from ...launch.step_override import StepOverride

_Steps = Annotated[int, Meta(ge=0, le=1000)]


@dataclass(frozen=True)
class Prompt:
    tokens: tuple[Annotated[int, Meta(ge=0)], ...]
    dp_rank: Annotated[int, Meta(ge=0)] | None
    new_tokens: Annotated[int, Meta(ge=1, le=1000)]
    logprobs: bool
    image: bool = False  # An image takes the place of the tokens.
    scored: bool = False  # It asks for the logprobs of its own tokens.
    # In steps from the start of its round. A live server gets them all at once.
    arrives: _Steps = 0
    aborted: _Steps | None = None
    shares_prefix: bool = False  # Otherwise it is kept from the prefix cache.
    sampling: dict[str, int | float | str] = field(default_factory=dict)  # By default it is greedy.

    @property
    def has_grammar(self) -> bool:
        return "regex" in self.sampling


@dataclass(frozen=True)
class Round:
    """Its requests are all answered before the next round starts."""

    prompts: Annotated[list[Prompt], Meta(min_length=1, max_length=256)]
    override: StepOverride = StepOverride.NONE


def tokens(length: int, text: int) -> tuple[int, ...]:
    """Of one text, a shorter prompt is the start of a longer one."""
    return tuple(random.Random(text).choices(range(10, 200), k=length))
