"""A fused mHC boundary given no tokens returns its usual layout, and neither compiles nor launches."""

from typing import Any

from ..shared.mhc_probe import (
    EPS,
    HC,
    ITERS,
    PREFILL,
    WIDTH,
    Sample,
    bf16,
    check_no_tokens,
    fp32,
    mixer,
    post_inputs,
    under_ops,
)


def _boundary(n: int) -> tuple[Any, ...]:
    return (*post_inputs(n), fp32(n, HC), bf16(WIDTH), EPS)


SAMPLES = under_ops(
    {
        "layernorm.mhc_mega:mhc_mega_boundary": Sample(
            lambda n: (
                *post_inputs(n)[:2],
                *(fp32(n, HC), fp32(n, HC), fp32(n, HC, HC)),
                *(*mixer(), bf16(WIDTH), EPS, EPS, EPS, ITERS),
            ),
            min_sm=100,
        ),
        "layernorm.mhc_post_combine_norm_prefill:mhc_post_combine_norm_prefill": Sample(
            _boundary, PREFILL, min_sm=100
        ),
        "layernorm.mhc_post_combine_norm_decode:mhc_post_combine_norm_decode": Sample(
            _boundary, (1, 7, 64), {"quant": True}, min_sm=100
        ),
    }
)


def probe(*targets: str) -> None:
    for target in targets:
        check_no_tokens(target, SAMPLES[target])
