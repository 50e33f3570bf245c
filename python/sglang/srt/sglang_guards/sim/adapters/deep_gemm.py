"""DeepGEMM."""

from typing import Any

import torch

from ...gpus import Gpu
from .. import memory
from ..standins import in_place, kernel, provide


def install(gpu: Gpu) -> None:
    provide("deep_gemm.get_num_sms", lambda: gpu.multiprocessors)
    provide("deep_gemm.set_num_sms deep_gemm.set_pdl", lambda value: None)
    in_place(
        "deep_gemm.fp8_gemm_nt deep_gemm.bf16_gemm_nt deep_gemm.tf32_hc_prenorm_gemm deep_gemm.fp8_einsum"
    )
    kernel("deep_gemm.get_paged_mqa_logits_metadata")(_schedule)
    kernel("deep_gemm.fp8_paged_mqa_logits deep_gemm.fp8_fp4_paged_mqa_logits")(_paged_logits)


def _schedule(lengths: torch.Tensor, block: int, sms: int, *_: Any, **__: Any) -> torch.Tensor:
    return memory.made_up(lengths, sms + 1, 2, dtype=torch.int32)


def _paged_logits(
    q: Any,
    cache: Any,
    weights: Any,
    lengths: Any,
    table: Any,
    schedule: Any,
    longest: int,
    *_: Any,
    **kw: Any,
) -> torch.Tensor:
    return memory.made_up(weights, len(weights), longest, dtype=kw.get("logits_dtype", torch.float32))
