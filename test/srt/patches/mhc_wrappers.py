"""Sample inputs for every mHC wrapper: those of the patches' probes, and those that need no patch."""

import importlib

import torch
from sglang_guards.patches import PATCHES
from sglang_guards.patches.mhc_gated_residual.probe import gated_inputs, gated_mix_inputs
from sglang_guards.patches.mhc_pre_post.probe import v4_post_inputs, v4_pre_inputs
from sglang_guards.patches.mhc_stats.probe import split_stats_inputs
from sglang_guards.patches.shared.mhc_probe import (
    DECODE,
    EPS,
    HC,
    ITERS,
    V4_WIDTH,
    WIDTH,
    Sample,
    bf16,
    fp32,
    mixer,
    post_inputs,
    under_ops,
)
from sglang_guards.patching import source

_ROCM_ONLY = 1000

SAMPLES = under_ops(
    {
        "layernorm.mhc:mhc_fused_post_pre": Sample(lambda n: (*v4_post_inputs(n), *v4_pre_inputs())),
        "layernorm.mhc:hc_pre": Sample(
            lambda n: (bf16(n, HC * V4_WIDTH), *mixer(V4_WIDTH), HC, EPS, EPS, ITERS)
        ),
        "layernorm.mhc:hc_post": Sample(lambda n: (*(t.flatten(1) for t in post_inputs(n, V4_WIDTH)), HC)),
        "layernorm.mhc:hc_expand": Sample(lambda n: (bf16(n, WIDTH), HC)),
        "layernorm.mhc:hc_contract": Sample(lambda n: (bf16(n, HC * WIDTH), HC)),
        "layernorm.mhc:hc_broadcast": Sample(lambda n: (bf16(n, WIDTH), HC)),
        "layernorm.mhc:hc_mix_stats": Sample(lambda n: (bf16(n, HC * WIDTH), mixer()[0], EPS)),
        "layernorm.mhc:hc_mix_stats_sinkhorn": Sample(
            lambda n: (bf16(n, HC * WIDTH), *mixer(), HC, ITERS, EPS, EPS)
        ),
        "layernorm.mhc:hc_mix_stats_sinkhorn_deepgemm": Sample(
            lambda n: split_stats_inputs(n, 2, torch.float32)
        ),
        "layernorm.mhc_head:fused_hc_head": Sample(
            lambda n: (bf16(n, HC, WIDTH), fp32(HC, HC * WIDTH) / WIDTH, fp32(1), fp32(HC), EPS, EPS)
        ),
        "layernorm.mhc_post_combine:mhc_post_combine": Sample(lambda n: (*post_inputs(n), fp32(n, HC))),
        "layernorm.mhc_pre_batch_invariant:mhc_pre_batch_invariant": Sample(
            lambda n: (bf16(n, HC, V4_WIDTH), *v4_pre_inputs()), min_sm=_ROCM_ONLY
        ),
        "elementwise.hc_triton:hc_combine_norm": Sample(
            lambda n: (*gated_inputs(n, 2048), bf16(HC * 2048), EPS, HC, 2048)
        ),
        "gemm.hc_mix:fused_hc_mix": Sample(gated_mix_inputs, DECODE),
    }
)
for patch in PATCHES:
    if patch.group == "mhc":
        SAMPLES |= importlib.import_module(f"sglang_guards.patches.{patch.folder}.probe").SAMPLES


def present_in(root):
    """The samples of the wrappers that this SGLang has."""

    def has(module, name):
        path = module.removeprefix("sglang.").replace(".", "/") + ".py"
        return source.find(source.read(root, path) or "", name)

    return {target: sample for target, sample in SAMPLES.items() if has(*target.split(":"))}
