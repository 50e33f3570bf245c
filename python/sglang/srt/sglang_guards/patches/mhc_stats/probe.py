"""An mHC statistics step given no tokens returns its usual layout, and neither compiles nor launches."""

from typing import Any

import torch

from ..shared.mhc_probe import (
    EPS,
    HC,
    ITERS,
    MIX,
    PREFILL,
    WIDTH,
    Sample,
    bf16,
    check_no_tokens,
    fp32,
    mixer,
    under_ops,
)

_VEC = {"k": HC * WIDTH, "rms_eps": EPS, "mix": MIX, "hc_mult": HC, "num_slices": 8}


def split_stats_inputs(n: int, parts: int, dtype: torch.dtype) -> tuple[Any, ...]:
    weights = tuple(mixer()[0].to(dtype) for _ in range(parts))
    return bf16(n, HC * WIDTH), weights, fp32(3), fp32(MIX), ITERS, EPS, EPS


SAMPLES = under_ops(
    {
        "layernorm.mhc:hc_mix_stats_sinkhorn_bf16x3": Sample(
            lambda n: split_stats_inputs(n, 3, torch.bfloat16), PREFILL
        ),
        "layernorm.mhc_boundary_hip:hc_mix_reduce_sinkhorn_vec": Sample(
            lambda n: (
                fp32(8, n, MIX),
                fp32(8, n),
                fp32(3),
                fp32(MIX),
                fp32(n, HC),
                fp32(n, HC),
                fp32(n, HC, HC),
            ),
            kwargs=_VEC | {"sinkhorn_iters": ITERS, "hc_eps": EPS},
            writes=slice(4, 7),
        ),
    }
)


def probe(*targets: str) -> None:
    for target in targets:
        check_no_tokens(target, SAMPLES[target])
