"""Traffic that nobody wrote down. The same seed gives the same rounds."""

import random
from collections.abc import Iterator
from dataclasses import replace

from ...launch.server.layout import Layout
from ...launch.step_override import StepOverride
from .rounds import Prompt, Round, tokens
from .scenarios import Traits

SCENARIO = "random"
USUAL_ROUNDS = 2
_MOST_REQUESTS = 6
_GRAPH_SIZES = (8, 16)
_LONGEST_PAGE = 1024
_SAMPLING: tuple[dict[str, int | float | str], ...] = (
    {"temperature": 0.8},
    {"temperature": 0.7, "top_p": 0.9},
    {"temperature": 1.0, "top_k": 20},
    {"temperature": 0.9, "top_k": 40, "top_p": 0.95, "min_p": 0.05},
    {"frequency_penalty": 0.5, "presence_penalty": 0.2},
    {"repetition_penalty": 1.1},
)
_GRAMMAR: dict[str, int | float | str] = {"regex": "[a-z0-9 ]+"}


def rounds(seed: int, layout: Layout, server: Traits) -> Iterator[Round]:
    """Without end."""
    chance = random.Random(seed)
    boundaries = {1, layout.tp // layout.attention_dp, *_GRAPH_SIZES, min(server.page, _LONGEST_PAGE)}
    boundaries |= {2 * min(server.page, _LONGEST_PAGE)}

    def length() -> int:
        # A whole chunk is slow to simulate, so it is drawn less often.
        at = server.chunk if server.chunk and chance.random() < 0.04 else chance.choice(sorted(boundaries))
        return max(1, min(at + chance.choice((-1, 0, 1)), server.room))

    def request(dp_rank: int) -> Prompt:
        shares = chance.random() < 0.4
        text = tokens(length(), text=0 if shares else chance.randrange(1, 1 << 30))
        prompt = Prompt(
            text,
            dp_rank if layout.dp_ranks > 1 else None,
            new_tokens=chance.randint(1, 4),
            logprobs=chance.random() < 0.3,
            scored=server.prefills and chance.random() < 0.15,
            arrives=chance.choice((0, 0, 1, 2)),
            shares_prefix=shares,
            sampling=chance.choice((*_SAMPLING, *[_GRAMMAR] * 2 * server.has_grammars))
            if chance.random() < 0.5
            else {},
        )
        if chance.random() < 0.15:
            return replace(prompt, new_tokens=8, aborted=prompt.arrives + chance.randint(0, 3))
        return prompt

    while True:
        busy = chance.sample(range(layout.dp_ranks), chance.randint(1, layout.dp_ranks))
        prompts = [request(chance.choice(busy)) for _ in range(chance.randint(2, _MOST_REQUESTS))]
        override = StepOverride.EAGER if chance.random() < 0.5 else StepOverride.NONE
        if server.prefills and chance.random() < 0.4:
            override |= StepOverride.RETRACT
        yield Round(prompts, override)
