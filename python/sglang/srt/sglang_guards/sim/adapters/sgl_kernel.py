"""sglang-kernel."""

from typing import Any

import torch

from ...gpus import Gpu
from .. import memory
from ..standins import in_place, kernel, provide


def install(gpu: Gpu) -> None:
    in_place("sgl_kernel.fused_add_rmsnorm sgl_kernel.moe_align_block_size sgl_kernel.moe_sum_reduce")
    kernel("sgl_kernel.rmsnorm sgl_kernel.gemma_rmsnorm")(like_input)
    provide("sgl_kernel.weak_ref_tensor", lambda tensor: tensor)


def like_input(input: torch.Tensor, *_: Any, out: torch.Tensor | None = None, **__: Any) -> torch.Tensor:
    return memory.made_up(input) if out is None else out
