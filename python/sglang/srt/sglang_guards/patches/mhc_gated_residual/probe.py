"""A gated-residual wrapper given no tokens returns its usual layout, and neither compiles nor launches."""

from typing import Any

import torch

from ..shared.mhc_probe import DECODE, EPS, HC, Sample, bf16, check_no_tokens, fp32, under_ops

GATED_WIDTH, GATED_RANK = 2560, 384


def gated_inputs(n: int, width: int = GATED_WIDTH) -> tuple[torch.Tensor, ...]:
    """A block's output, the residual, its norm and the injection weight."""
    return bf16(n, width), bf16(n, HC * width), bf16(n, HC * width), bf16(HC, HC * width)


def gated_mix_inputs(n: int) -> tuple[Any, ...]:
    wide = HC * GATED_WIDTH
    return bf16(n, wide), bf16(GATED_RANK, wide) / 64, bf16(wide, GATED_RANK) / 16, HC, GATED_WIDTH


def _gated_apply(n: int) -> tuple[torch.Tensor, ...]:
    return (*gated_inputs(n)[:2], fp32(n, 8, HC))


SAMPLES = under_ops(
    {
        "elementwise.hc_combine:hc_combine": Sample(lambda n: (*gated_inputs(n), HC, GATED_WIDTH)),
        "elementwise.hc_combine:hc_combine_split": Sample(
            lambda n: (*gated_inputs(n), HC, GATED_WIDTH), DECODE
        ),
        "elementwise.hc_combine_decode:hc_combine_gate": Sample(
            lambda n: gated_inputs(n)[2:], DECODE, min_sm=100
        ),
        "elementwise.hc_combine_decode:hc_combine_apply": Sample(_gated_apply, DECODE, min_sm=100),
        "elementwise.hc_combine_decode:hc_combine_apply_norm": Sample(
            lambda n: (*_gated_apply(n), bf16(HC * GATED_WIDTH), EPS), DECODE, min_sm=100
        ),
        "elementwise.hc_triton:hc_mix_prefill": Sample(gated_mix_inputs),
    }
)


def probe(*targets: str) -> None:
    for target in targets:
        check_no_tokens(target, SAMPLES[target])
