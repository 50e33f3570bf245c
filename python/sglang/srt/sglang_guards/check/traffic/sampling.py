"""Requests that make each of the ranks which share them draw tokens."""

from dataclasses import replace

from ...launch.step_override import StepOverride
from .rounds import Prompt, Round


def rounds(like: Prompt, has_draft: bool) -> list[Round]:
    """SGLang picks its kernels by the limits that any request of a batch has, so each goes alone."""
    like = replace(like, logprobs=False)
    nucleus: dict[str, int | float | str] = {"temperature": 0.7, "top_p": 0.9}
    # Some kinds of speculation refuse a min-p.
    limited = nucleus | {"top_k": 40, "min_p": 0 if has_draft else 0.05}
    return [
        Round([replace(like, sampling=nucleus)]),
        Round([replace(like, sampling=limited)], StepOverride.EAGER),
    ]
