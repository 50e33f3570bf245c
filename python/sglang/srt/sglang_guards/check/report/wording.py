"""The report's terms, in words for someone who knows SGLang and not this check."""

import itertools
from collections.abc import Iterable

from ...launch.step_override import StepOverride
from ..traffic.rounds import Prompt
from .record import Report

SCENARIOS = {
    "startup": "the server's start",
    "warmup": "the server's warmup",
    "serving": "node 0's requests",
    "noise": "batches in which no rank idles",
    "lone-odd": "one odd-length prompt at a time",
    "lone-even": "one even-length prompt at a time",
    "half-idle": "half of the ranks at work",
    "uneven": "batches of unequal sizes",
    "edges": "prompts that end with their prefill",
    "scored": "prompt logprobs",
    "mixed": "a prefill beside a decode",
    "chunked": "a chunked prefill",
    "image": "an image",
    "audio": "a sound",
    "sampling": "sampling on ranks that share a request",
    "host-cache": "a prefix that is evicted and loaded back",
    "burst": "a burst of requests",
    "no-graph": "decoding without CUDA graphs",
    "lengths": "long contexts",
    "lengths-eager": "long contexts without CUDA graphs",
    "adapters": "requests with and without LoRA adapters",
    "adapters-eager": "LoRA adapters without CUDA graphs",
    "rebalance": "a rebalance of the experts",
    "release": "memory that is released and resumed",
    "update": "an update of the weights",
    "interrupted": "aborts and a retraction during a transfer",
    "recomputed": "a request that is retracted and prefilled again",
    "lengths-search": "the length at which a kernel changes",
    "huge-padding": "huge values in the pad rows",
    "nan-padding": "NaN in the pad rows",
    "random": "random traffic",
    "longest-prompt": "the longest prompt, on every DP rank at once",
    "largest-batch": "the largest batch, on every DP rank at once",
    "replay": "the requests of a report",
}
# These follow "idle".
_IDLE = {
    "idle": "on an empty batch",
    "padded-idle": "on a batch of padding",
    "idle-in-graph": "in a CUDA graph",
    "idle-as-extend": "on a batch rewritten as a prefill",
    "idle-as-verify": "on a batch rewritten as a verify step",
    "empty": "on an empty batch not marked IDLE",
}
_BUSY = {
    "prefill": "prefilling",
    "decode": "decoding",
    "target-verify": "verifying drafts",
    "draft-extend": "extending drafts",
    "draft-extend-v2": "extending drafts",
    "mixed": "prefilling and decoding in one batch",
    "served": "serving requests",
}
# What else held for a step.
_BESIDES = {
    "padded-busy": "with padding rows",
    "decode-beside-prefill": "beside a peer's prefill",
    "two-batch": "under two-batch overlap",
    "empty-half": "with one half of the batch empty",
}


def count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number} {noun}{plural * (number != 1)}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def listed(phrases: Iterable[str]) -> str:
    *others, last = dict.fromkeys(phrases)
    return f"{', '.join(others)} and {last}" if others else last


def name_ranks(ranks: list[int]) -> str:
    runs = [
        [rank for _, rank in run] for _, run in itertools.groupby(enumerate(ranks), lambda p: p[1] - p[0])
    ]
    spans = (f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(spans)}" if ranks else "the server"


def name_ranks_briefly(ranks: list[int]) -> str:
    """Every second or fourth of many ranks is not spelled out."""
    strides = {after - before for before, after in itertools.pairwise(ranks)}
    if len(ranks) > 4 and len(strides) == 1 and strides != {1}:
        return f"ranks {ranks[0]}, {ranks[1]}, ..., {ranks[-1]}"
    return name_ranks(ranks)


def ranks_alike(by_rank: dict[int, list[str]]) -> list[tuple[list[int], list[str]]]:
    """Ranks that have the same words, with those words."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for rank, words in sorted(by_rank.items()):
        groups.setdefault(tuple(words), []).append(rank)
    return [(ranks, list(words)) for words, ranks in groups.items()]


def scenario(name: str) -> str:
    return f"{SCENARIOS[name]} ({name})" if name in SCENARIOS else name


def step(shapes: list[str]) -> str:
    """One forward pass, from its shape and the remarks that follow it."""
    shape, *besides = shapes
    doing = f"idle {_IDLE[shape]}" if shape in _IDLE else _BUSY.get(shape, f"in a {shape} step")
    return ", ".join([doing, *(_BESIDES.get(remark, remark) for remark in besides)])


def steps(shapes: set[str]) -> list[str]:
    """Many forward passes: a line for the idle ones, and one for the others."""
    idle, busy, besides = ([words[s] for s in words if s in shapes] for words in (_IDLE, _BUSY, _BESIDES))
    busy += [f"in {shape} steps" for shape in sorted(shapes - {*_IDLE, *_BUSY, *_BESIDES})]
    lines = [f"idle {listed(idle)}"] if idle else []
    lines += [f"busy {listed(busy)}"] if busy else []
    if besides:
        lines[-1] += f", at times {listed(besides)}"
    return lines


def request(prompt: Prompt, override: StepOverride) -> str:
    """One of a reproducer's."""
    rank = "" if prompt.dp_rank is None else f" on DP rank {prompt.dp_rank}"
    medium = "an image" if prompt.image else "a sound" * prompt.audio
    facts = {
        medium or f"{count(len(prompt.tokens), 'token')} in": True,
        f"{prompt.new_tokens} out{rank}": True,
        f"{count(prompt.arrives, 'step')} late": prompt.arrives,
        f"aborted at step {prompt.aborted}": prompt.aborted is not None,
        "with logprobs": prompt.logprobs,
        "with prompt logprobs": prompt.scored,
        "sharing a prefix": prompt.shares_prefix,
        f"with {' and '.join(prompt.sampling)}": prompt.sampling,
        f"with the adapter {prompt.adapter}": prompt.adapter,
        "during a rebalance": StepOverride.REBALANCE in override,
        "without graphs": StepOverride.EAGER in override,
        "under retraction": StepOverride.RETRACT in override,
    }
    return ", ".join(words for words, holds in facts.items() if holds)


def hardware(report: Report) -> str:
    kinds = {"sim": "simulated", "gpu": "real"}
    return (
        " ".join(filter(None, (kinds[report.on], report.gpu, "GPUs")))
        if report.on in kinds
        else "a live server"
    )
