"""sglang-kernel."""

from typing import Any

import torch

from ...gpus import Gpu
from .. import memory
from ..standins import in_place, kernel, provide


def install(gpu: Gpu) -> None:
    in_place("sgl_kernel.fused_add_rmsnorm sgl_kernel.moe_align_block_size sgl_kernel.moe_sum_reduce")
    kernel("sgl_kernel.rmsnorm sgl_kernel.gemma_rmsnorm")(like_input)
    in_place("sgl_kernel.gemma_fused_add_rmsnorm sgl_kernel.build_tree_kernel_efficient")
    kernel("sgl_kernel.verify_tree_greedy")(accept_no_draft)
    kernel("sgl_kernel.fast_topk_v2")(lambda score, lengths, topk, **_: _best(score, topk))
    kernel("sgl_kernel.fast_topk_transform_fused sgl_kernel.fast_topk_transform_ragged_fused")(_best)
    kernel("sgl_kernel.fp8_scaled_mm sgl_kernel.int8_scaled_mm")(_scaled_product)
    provide("sgl_kernel.is_arch_support_pdl", lambda: gpu.capability[0] >= 9)
    provide("sgl_kernel.weak_ref_tensor", lambda tensor: tensor)


def accept_no_draft(
    predicts: Any, accept_index: Any, accept_token_num: Any, candidates: Any, *_: Any, **__: Any
) -> None:
    """Each request gets the one token that the target model adds itself."""
    predicts.zero_()
    accept_token_num.zero_()
    accept_index[:, 0] = torch.arange(0, candidates.numel(), candidates.shape[1], device=candidates.device)


def _scaled_product(
    mat_a: Any, mat_b: Any, scales_a: Any, scales_b: Any, out_dtype: Any, bias: Any = None
) -> torch.Tensor:
    return memory.made_up(mat_a, len(mat_a), mat_b.shape[1], dtype=out_dtype)


def _best(score: torch.Tensor, topk: int, **_: Any) -> torch.Tensor:
    return memory.made_up(score, len(score), topk, dtype=torch.int32)


def like_input(*args: Any, out: torch.Tensor | None = None, **options: Any) -> torch.Tensor:
    return memory.made_up(next(iter((*args, *options.values())))) if out is None else out
