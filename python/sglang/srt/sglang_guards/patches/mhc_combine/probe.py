"""An mHC combine step given no tokens returns its usual layout, and neither compiles nor launches."""

import torch

from ..shared.mhc_probe import DECODE, EPS, HC, PREFILL, WIDTH, Sample, bf16, check_no_tokens, fp32, under_ops


def _combine(n: int) -> tuple[torch.Tensor, ...]:
    return bf16(n, HC * WIDTH), fp32(n, HC)


SAMPLES = under_ops(
    {
        "layernorm.mhc:hc_combine": Sample(lambda n: (*_combine(n), HC, torch.float32)),
        "layernorm.mhc:mhc_combine": Sample(lambda n: (*_combine(n), HC, torch.float32)),
        "layernorm.mhc:mhc_stream_mean": Sample(lambda n: (bf16(n, HC, WIDTH),)),
        "layernorm.hc_combine_norm:hc_combine_norm": Sample(lambda n: (*_combine(n), bf16(WIDTH), EPS)),
        "layernorm.hc_combine_norm:hc_combine_norm_mxfp8": Sample(
            lambda n: (*_combine(n), bf16(WIDTH), EPS), DECODE, min_sm=100
        ),
        "layernorm.mhc_post_combine:hc_norm_prefill": Sample(
            lambda n: (bf16(n, WIDTH), bf16(WIDTH), EPS), PREFILL
        ),
    }
)


def probe(*targets: str) -> None:
    for target in targets:
        check_no_tokens(target, SAMPLES[target])
