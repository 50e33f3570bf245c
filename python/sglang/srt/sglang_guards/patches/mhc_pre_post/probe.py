"""An mHC pre or post step given no tokens returns its usual layout, and neither compiles nor launches."""

from typing import Any

import torch

from ..shared.mhc_probe import (
    EPS,
    HC,
    ITERS,
    V4_WIDTH,
    Sample,
    bf16,
    check_no_tokens,
    mixer,
    post_inputs,
    under_ops,
)


def v4_post_inputs(n: int) -> tuple[torch.Tensor, ...]:
    x, residual, post, comb = post_inputs(n, V4_WIDTH)
    return x, residual, post.unsqueeze(-1), comb


def v4_pre_inputs() -> tuple[Any, ...]:
    return (*mixer(V4_WIDTH), EPS, EPS, EPS, 2.0, ITERS)


SAMPLES = under_ops(
    {
        "layernorm.mhc:mhc_pre": Sample(lambda n: (bf16(n, HC, V4_WIDTH), *v4_pre_inputs())),
        "layernorm.mhc:mhc_post": Sample(v4_post_inputs),
        "layernorm.mhc_post_split_h:mhc_post_split_h": Sample(post_inputs),
    }
)


def probe(*targets: str) -> None:
    for target in targets:
        check_no_tokens(target, SAMPLES[target])
