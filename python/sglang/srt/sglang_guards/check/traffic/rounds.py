"""Requests, and the rounds in which they are sent. A report holds these, so add fields and change none."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from msgspec import Meta

from ...launch.step_override import StepOverride

_Steps = Annotated[int, Meta(ge=0, le=1000)]
# The memory saver releases and resumes; the weights are updated.
Chore = Literal["release", "update"]


@dataclass(frozen=True)
class Prompt:
    tokens: tuple[Annotated[int, Meta(ge=0)], ...]
    dp_rank: Annotated[int, Meta(ge=0)] | None
    new_tokens: Annotated[int, Meta(ge=1, le=1000)]
    logprobs: bool = False
    image: bool = False  # An image takes the place of the tokens.
    scored: bool = False  # It asks for the logprobs of its own tokens.
    # In steps from the start of its round. A live server gets them all at once.
    arrives: _Steps = 0
    aborted: _Steps | None = None
    shares_prefix: bool = False  # Otherwise it is kept from the prefix cache.
    sampling: dict[str, int | float | str] = field(default_factory=dict)  # By default it is greedy.
    audio: bool = False  # A sound takes the place of the tokens.
    adapter: Annotated[str, Meta(max_length=4096)] | None = None  # The name of a LoRA adapter.

    @property
    def has_media(self) -> bool:
        return self.image or self.audio

    @property
    def has_grammar(self) -> bool:
        return "regex" in self.sampling


@dataclass(frozen=True)
class Round:
    """Its requests are all answered before the next round starts."""

    prompts: Annotated[list[Prompt], Meta(min_length=1)]
    override: StepOverride = StepOverride.NONE
    after: tuple[Chore, ...] = ()  # It is sent once these are done.


def tokens(length: int, text: int) -> tuple[int, ...]:
    """Of one text, a shorter prompt is the start of a longer one."""
    return tuple(random.Random(text).choices(range(10, 200), k=length))


def within_queue(whole: Round, most_queued: int | None, is_timed: bool) -> list[Round]:
    """In as few parts as it takes for no rank to refuse a request because its queue is full."""
    if not most_queued or most_queued < 1:
        return [whole]
    # Two requests can still run together behind a queue of one, if the second comes a step later.
    in_turn = is_timed and most_queued == 1
    parts, sent = defaultdict[int, list[Prompt]](list), Counter[int | None]()
    for prompt in whole.prompts:
        part = parts[sent[prompt.dp_rank] // (2 if in_turn else most_queued)]
        if in_turn and any(
            each.dp_rank == prompt.dp_rank and each.arrives == prompt.arrives for each in part
        ):
            prompt = replace(prompt, arrives=prompt.arrives + 1)
        part.append(prompt)
        sent[prompt.dp_rank] += 1
    return [Round(prompts, whole.override, () if place else whole.after) for place, prompts in parts.items()]
