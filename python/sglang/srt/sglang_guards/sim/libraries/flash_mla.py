"""FlashMLA, from sglang-kernel or a package of its own. The sources are under its csrc/api."""

import sys
from typing import Any

import torch

from ..tensors import entry_checks, storage
from . import boundary
from .records import Kernel, built_for, record, require, require_card, require_length

_LATENT = 512

built_for("*.sparse_decode_fwd", (9, 10), "sparse_decode.h", "Unsupported architecture for sparse decode fwd")
built_for("*.fwd_kvcache_mla*", (9, 10), "sparse_decode.h", "Unsupported architecture")
built_for(
    "*.sparse_prefill_fwd",
    (9, 10),
    "sparse_fwd.h",
    "Sparse Attention Forward Kernel is only supported on SM90a and SM100f architectures",
)


def install() -> None:
    boundary.newer["flash_mla"] = {
        "sparse_decode_num_sm_parts": lambda *args: _multiprocessors(),
        "flash_mla_sparse_fwd_small_heads": lambda q, kv, indices, *args: Kernel("flash_mla.small_heads")(q),
    }


def _multiprocessors() -> int:
    return int(torch.cuda.get_device_properties().multi_processor_count)


def _require_heads(heads: int) -> None:
    # From the version that can split a decode for them, fewer heads need no padding.
    takes_fewer = hasattr(sys.modules.get("flash_mla"), "sparse_decode_num_sm_parts")
    require(heads in (64, 128) or takes_fewer, f"Unsupported h_q: {heads}", "it takes 64 or 128 query heads")


@record("*.get_mla_decoding_metadata*", "dense_decode.h")
def _schedule(lengths: torch.Tensor, query_heads: int, *_: Any) -> list[torch.Tensor]:
    """A tile takes 64 of a request's query heads, counted over its tokens."""
    require(len(lengths), "the batch must not be empty")
    tiles = storage.made_up(
        lengths, max(1, _multiprocessors() // -(-query_heads // 64)), 8, dtype=torch.int32
    )
    return [tiles, storage.made_up(lengths, len(lengths) + 1, dtype=torch.int32)]


def _decode(q: Any, tiles: Any, splits: Any, batch_name: str) -> tuple[Any, ...]:
    batch, queries, heads, _width = q.shape
    if tiles is None:
        tiles, splits = _schedule(q, queries * heads)
    require_length(splits, batch + 1, f"num_splits must have shape ({batch_name}+1)")
    output = storage.made_up(q, batch, queries, heads, _LATENT, dtype=torch.bfloat16)
    return output, storage.made_up(q, batch, heads, queries, dtype=torch.float32), tiles, splits


# The older builds read a negative length as zero, and SGLang's graphs leave them some.
entry_checks.TAKE_NEGATIVE_LENGTHS += ["sgl_kernel.sparse_decode_fwd", "_legacy.sparse_decode_fwd"]


@record("*.sparse_decode_fwd", "sparse_decode.h")
def _sparse_decode(q: Any, kv: Any, indices: Any, lengths: Any, sink: Any, *args: Any) -> tuple[Any, ...]:
    tiles, splits, _extra_kv, extra_indices, extra_lengths = args[:5]
    require(len(q), "Expected b > 0 to be true, but got false")
    require_length(indices, len(q), "indices must have shape (b, s_q, topk)")
    require_length(lengths, len(q), "topk_length must have shape (b)")
    require_length(extra_indices, len(q), "extra_indices must have shape (b, s_q, extra_topk)")
    require_length(extra_lengths, len(q), "extra_topk_length must have shape (b)")
    _require_heads(q.shape[2])
    return _decode(q, tiles, splits, "b")


@record("*.dense_decode_fwd", "dense_decode.h")
def _dense_decode(q: Any, kv: Any, width: int, lengths: Any, table: Any, *args: Any) -> tuple[Any, ...]:
    require_card([9], "Dense decode MLA is only supported on SM90a architecture")
    require(len(q), "batch size must be positive")
    require_length(lengths, len(q), "seqlens_k must have shape (batch_size)")
    require_length(table, len(q), "block_table must have shape (batch_size, max_num_blocks_per_seq)")
    return _decode(q, args[2], args[3], "batch_size")


@record("*.fwd_kvcache_mla*", "dense_decode.h, sparse_decode.h")
def _planned_decode(q: Any, kv: Any, width: int, lengths: Any, table: Any, *args: Any) -> tuple[Any, ...]:
    indices = args[5] if len(args) > 6 else None
    if indices is None:
        return _dense_decode(q, kv, width, lengths, table, *args)[:2]
    return _sparse_decode(q, kv, indices, None, None, *args[2:4], None, None, None)[:2]


@record("flash_mla.small_heads", "sparse_fwd.h")
def _prefill(q: torch.Tensor) -> list[torch.Tensor]:
    tokens, heads, _width = q.shape
    statistics = (storage.made_up(q, tokens, heads, dtype=torch.float32) for _ in range(2))
    return [storage.made_up(q, tokens, heads, _LATENT), *statistics]


@record("*.sparse_prefill_fwd", "sparse_fwd.h")
def _sparse_prefill(q: Any, kv: Any, indices: Any, *args: Any) -> list[torch.Tensor]:
    _require_heads(q.shape[1])
    require_length(indices, len(q), "indices must have shape (s_q, h_kv, topk)")
    require_length(args[3] if args[3:] else None, len(q), "topk_length must have shape (s_q)")
    require(len(q), "it cannot describe an empty query to the copy engine")
    return _prefill(q)


def _fused(statistics: int, q: torch.Tensor) -> list[torch.Tensor]:
    """Attention for groups of 8 heads, quantised to FP8 with an int32 of scales for every 128 values."""
    require_card([10], "it is only supported on SM100f architectures")
    tokens, heads = q.shape[:2]
    return [
        storage.made_up(q, tokens, heads // 8, 8 * _LATENT, dtype=torch.float8_e4m3fn),
        storage.made_up(q, tokens, heads // 8, 8 * _LATENT // 128, dtype=torch.int32),
        *(storage.made_up(q, tokens, heads, dtype=torch.float32) for _ in range(statistics)),
    ]


_FUSED = "fused_norm_rope_attn_rope_cast_fwd.cpp"
record("*.fused_norm_rope_*_fwd *.flash_mla_mega_prefill", _FUSED)(lambda q, *_: _fused(2, q))
record("*.fused_norm_rope_*_decode *.flash_mla_mega_decode", _FUSED)(lambda q, *_: _fused(1, q))
record("flash_mla*.permute_* *.flash_mla_mega_permute_*", _FUSED)(lambda weight, scales, *_: [weight, scales])
