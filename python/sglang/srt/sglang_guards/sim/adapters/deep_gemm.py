"""DeepGEMM."""

from typing import Any

import torch

from ...gpus import Gpu
from .. import memory
from ..standins import in_place, kernel, provide

_KEY_BLOCK = 256
_PRODUCTS = (
    *("fp8_gemm_nt", "fp8_fp4_gemm_nt", "bf16_gemm_nt", "fp8_einsum", "tf32_hc_prenorm_gemm", "mega_mhc"),
    *("m_grouped_fp8_gemm_nt_contiguous", "m_grouped_fp8_fp4_gemm_nt_contiguous"),
    *("fp8_m_grouped_gemm_nt_masked", "m_grouped_fp8_fp4_gemm_nt_masked"),
    "tf32_hc_prenorm_gemm_dual",
    *("m_grouped_bf16_gemm_nt_contiguous", "m_grouped_bf16_gemm_nt_masked"),
)


def install(gpu: Gpu) -> None:
    provide("deep_gemm.get_num_sms", lambda: gpu.multiprocessors)
    provide("deep_gemm.set_num_sms deep_gemm.set_pdl", lambda value: None)
    provide("deep_gemm.get_mk_alignment_for_contiguous_layout", lambda: 128)
    provide("deep_gemm.set_mk_alignment_for_contiguous_layout", lambda value: None)
    provide("deep_gemm.get_tma_aligned_size", _tma_aligned)
    in_place(" ".join(f"deep_gemm.{name}" for name in _PRODUCTS))
    kernel("deep_gemm.get_paged_mqa_logits_metadata")(_schedule)
    kernel("deep_gemm.fp8_paged_mqa_logits deep_gemm.fp8_fp4_paged_mqa_logits")(_paged_logits)
    kernel("deep_gemm.get_paged_sparse_mqa_logits_metadata deep_gemm.get_sparse_mqa_logits_metadata")(
        lambda lengths, *args, **kwargs: _schedule(lengths, 0, gpu.multiprocessors)
    )
    kernel("deep_gemm.fp8_fp4_paged_sparse_mqa_logits deep_gemm.fp8_fp4_sparse_mqa_logits")(_sparse_logits)
    kernel("deep_gemm.fp8_mqa_logits deep_gemm.fp8_fp4_mqa_logits")(_ragged_logits)
    kernel("deep_gemm.get_mn_major_tma_aligned_tensor")(
        lambda sf: _column_major(sf, sf.shape[-2], sf.shape[-1], sf.dtype)
    )
    kernel("deep_gemm.get_mn_major_tma_aligned_packed_ue8m0_tensor")(lambda sf: _packed(sf, *sf.shape[-2:]))
    kernel("deep_gemm.transform_sf_into_required_layout")(
        lambda sf, mn, k, *args, **kwargs: _packed(sf, mn, sf.shape[-1]) if gpu.capability[0] >= 10 else sf
    )


def _tma_aligned(count: int, element_size: int) -> int:
    return count + -count % (16 // element_size)


def _column_major(like: torch.Tensor, rows: int, columns: int, dtype: torch.dtype) -> torch.Tensor:
    block = memory.made_up(like, *like.shape[:-2], columns, _tma_aligned(rows, dtype.itemsize), dtype=dtype)
    return block.mT[..., :rows, :]


def _packed(like: torch.Tensor, rows: int, scales: int) -> torch.Tensor:
    """Four one-byte scales to an int32."""
    return _column_major(like, rows, -(-scales // 4), torch.int32)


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
    return _logits(weights, longest, kw.get("logits_dtype", torch.float32))


def _sparse_logits(q: Any, kv: Any, weights: Any, schedule: Any, blocks: int, size: int, **_: Any) -> Any:
    return memory.made_up(weights, len(weights), blocks * size)


def _ragged_logits(q: Any, kv: Any, weights: Any, *args: Any, **kw: Any) -> torch.Tensor:
    longest = kw.get("max_seqlen_k") or next((value for value in args[2:] if type(value) is int), 0)
    return _logits(weights, longest or len(kv[0]), torch.float32)


def _logits(weights: torch.Tensor, columns: int, dtype: torch.dtype) -> torch.Tensor:
    """Rows start on whole blocks of keys, and SGLang's top-k insists on that."""
    return memory.made_up(weights, len(weights), columns + -columns % _KEY_BLOCK, dtype=dtype)[:, :columns]
