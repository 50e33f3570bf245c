"""FlashMLA, which SGLang takes from sglang-kernel or, later, from a package of its own."""

from dataclasses import dataclass
from typing import Any

import torch

from ...gpus import Gpu
from .. import memory
from ..standins import kernel, provide


@dataclass
class FlashMLASchedMeta:
    have_initialized: bool = False
    config: Any = None
    tile_scheduler_metadata: Any = None
    num_splits: Any = None


def install(gpu: Gpu) -> None:
    for library in ("sgl_kernel", "flash_mla", "sgl_flash_mla"):
        provide(f"{library}.FlashMLASchedMeta", FlashMLASchedMeta)
        provide(f"{library}.get_mla_metadata", lambda *args, **kwargs: (FlashMLASchedMeta(), None))
        kernel(f"{library}.flash_mla_with_kvcache")(_decode)
        kernel(f"{library}.flash_mla_sparse_fwd")(_sparse_prefill)
    kernel("flash_mla.flash_mla_sparse_fwd_small_heads")(_sparse_prefill)
    provide("flash_mla.sparse_decode_num_sm_parts", lambda *args: gpu.multiprocessors)
    provide("flash_mla.permute_q_b_proj flash_mla.permute_wv_proj", lambda weight, *args, **kwargs: weight)
    kernel("flash_mla.fused_norm_rope_attn_rope_cast.prefill")(lambda **options: _fused(2, **options))
    kernel("flash_mla.fused_norm_rope_attn_rope_cast.decode")(lambda **options: _fused(1, **options))


def _fused(statistics: int, q: torch.Tensor, n_wv_group: int, d_v: int = 512, **_: Any) -> tuple[Any, ...]:
    """Attention quantised to FP8, with an int32 of scales for every 128 values."""
    tokens, heads = q.shape[:2]
    width = heads // n_wv_group * d_v
    return (
        memory.made_up(q, tokens, n_wv_group, width, dtype=torch.float8_e4m3fn),
        memory.made_up(q, tokens, n_wv_group, width // 128, dtype=torch.int32),
        *(memory.made_up(q, tokens, heads, dtype=torch.float32) for _ in range(statistics)),
    )


def _decode(q: torch.Tensor, *_: Any, head_dim_v: int = 512, **__: Any) -> tuple[torch.Tensor, ...]:
    batch, queries, heads, _width = q.shape
    output = memory.made_up(q, batch, queries, heads, head_dim_v)
    return output, memory.made_up(q, batch, heads, queries, dtype=torch.float32)


def _sparse_prefill(q: torch.Tensor, *_: Any, d_v: int = 512, **__: Any) -> tuple[torch.Tensor, ...]:
    tokens, heads, _width = q.shape
    max_logits, log_sum = (memory.made_up(q, tokens, heads, dtype=torch.float32) for _ in range(2))
    return memory.made_up(q, tokens, heads, d_v), max_logits, log_sum
