"""DeepGEMM. The sources are under its csrc/apis. Its error is the text of the assertion that failed."""

import sys
from typing import Any

import torch

from ...trace import collectives
from ..device import nvlink
from ..tensors import storage
from . import boundary
from .records import Kernel, answer, built_for, record, require, require_length

_LOGITS_ROW_BYTES = 1024
_settings: dict[str, Any] = {}

built_for("deep_gemm.*gemm* deep_gemm.*mqa_logits", (9, 10, 12), "gemm.hpp", "Unsupported architecture")


def install() -> None:
    boundary.newer["deep_gemm"] = _names_of_0_3()


def _names_of_0_3() -> dict[str, Any]:
    """0.2.5 dropped the indexer's older arguments, and 0.3.0 takes them again, as SGLang's calls show."""
    ragged, paged = Kernel("deep_gemm.fp8_fp4_mqa_logits"), Kernel("deep_gemm.fp8_fp4_paged_mqa_logits")

    def pair(q: Any) -> Any:
        return q if isinstance(q, (tuple, list)) else (q, None)

    def ragged_logits(q: Any, kv: Any, *args: Any, **options: Any) -> Any:
        return ragged(*pair(q), *kv, *args, *options.values())

    def paged_logits(q: Any, *args: Any, **options: Any) -> Any:
        return paged(*pair(q), *args, *options.values())

    return {
        **dict.fromkeys(("fp8_mqa_logits", "fp8_fp4_mqa_logits", "fp8_fp4_mqa_logits_legacy"), ragged_logits),
        **dict.fromkeys(("fp8_paged_mqa_logits", "fp8_fp4_paged_mqa_logits"), paged_logits),
        "get_mqa_logits_metadata_legacy": Kernel("deep_gemm.get_mqa_logits_metadata"),
        "tf32_hc_prenorm_gemm_dual": Kernel("deep_gemm.tf32_hc_prenorm_gemm_dual"),
    }


def _setting(name: str, default: Any) -> None:
    record(f"deep_gemm.set_{name}", "runtime.hpp")(lambda value: _settings.update({name: value}))
    record(f"deep_gemm.get_{name}", "runtime.hpp")(lambda: _settings.get(name) or default())


_setting("num_sms", lambda: torch.cuda.get_device_properties().multi_processor_count)
_setting("mk_alignment_for_contiguous_layout", lambda: 128)
_setting("pdl", bool)
answer("deep_gemm.get_theoretical_mk_alignment_for_contiguous_layout", 128, "layout.hpp")
answer("deep_gemm.is_localiz* deep_gemm.get_deterministic_algorithms", False, "runtime.hpp")
answer("deep_gemm.get_num_locality_domains", 1, "runtime.hpp")


@record("deep_gemm.get_tma_aligned_size", "layout.hpp")
def _tma_aligned(count: int, element_size: int) -> int:
    return count + -count % (16 // element_size)


def _column_major(like: torch.Tensor, rows: int, columns: int, dtype: torch.dtype) -> torch.Tensor:
    block = storage.made_up(like, *like.shape[:-2], columns, _tma_aligned(rows, dtype.itemsize), dtype=dtype)
    return block.mT[..., :rows, :]


@record("deep_gemm.get_mn_major_tma_aligned_tensor", "layout.hpp")
def _aligned(scales: torch.Tensor) -> torch.Tensor:
    require(scales.numel() or scales.stride(-2) == 1, "CUDA cannot launch its transposition on nothing")
    return _column_major(scales, scales.shape[-2], scales.shape[-1], scales.dtype)


@record("deep_gemm.get_mn_major_tma_aligned_packed_ue8m0_tensor", "layout.hpp")
def _packed(scales: torch.Tensor, *_: Any, rows: int | None = None) -> torch.Tensor:
    """Four one-byte scales to an int32."""
    return _column_major(scales, rows or scales.shape[-2], -(-scales.shape[-1] // 4), torch.int32)


@record("deep_gemm.transform_sf_into_required_layout", "layout.hpp")
def _required_layout(scales: torch.Tensor, rows: int, *args: Any) -> torch.Tensor:
    keeps_floats = torch.cuda.get_device_capability()[0] == 9 or args[6]
    if not scales.is_floating_point() or (keeps_floats and scales.shape[-2] != rows):
        return scales
    return _aligned(scales) if keeps_floats else _packed(scales, rows=rows)


@record("deep_gemm.fp8_fp4_gemm_nt", "gemm.hpp")
def _product(a: Any, a_scales: Any, b: Any, b_scales: Any, output: Any, *_: Any) -> None:
    require(
        output.shape == (len(a), len(b)),
        "m == m_ and n == n_ and k == k_",
        f"the output is {list(output.shape)}, not {[len(a), len(b)]}",
    )


@record("deep_gemm.m_grouped_*_masked", "gemm.hpp")
def _masked_product(a: torch.Tensor, *args: Any) -> None:
    at = next(position for position, value in enumerate(args) if type(value) is int)
    counts, expected_rows = args[at - 1 : at + 1]
    same_groups = "num_groups == num_groups_ and num_groups == num_groups__ and num_groups == num_groups___"
    require_length(counts, len(a), same_groups)
    require(
        expected_rows > 0 and a.numel(), "expected_m > 0 and m > 0 and n > 0 and k > 0 and num_groups > 0"
    )


@record("deep_gemm.tf32_hc_prenorm_gemm", "hyperconnection.hpp")
def _prenorm_product(a: Any, b: Any, output: Any, squares: Any, *_: Any) -> None:
    fits = len(a) == output.shape[-2] == squares.shape[-1]
    require(fits, "m == m_ and m == m__ and n == n_ and k == k_", f"both outputs must have {len(a)} rows")


@record("deep_gemm.get_paged_mqa_logits_metadata", "attention.hpp")
def _schedule(lengths: torch.Tensor, block: int, multiprocessors: int, *_: Any) -> torch.Tensor:
    require(lengths.dim() == 2, "context_lens.dim() == 2")
    require(len(lengths), "the lengths must have at least one row")
    return storage.made_up(lengths, multiprocessors + 1, 2, dtype=torch.int32)


@record("deep_gemm.get_*mqa_logits_metadata", "attention.hpp")
def _opaque_schedule(lengths: torch.Tensor, *_: Any) -> torch.Tensor:
    require(len(lengths), "num_q_tokens > 0")
    return storage.made_up(lengths, 1024, dtype=torch.int32)


def _logits(weights: torch.Tensor, columns: int, options: tuple[Any, ...] = ()) -> torch.Tensor:
    """Unless a dtype is asked for, BF16 weights give BF16 logits."""
    asked = [str(value) for value in options if isinstance(value, (str, torch.dtype))]
    dtype = torch.bfloat16 if "bfloat16" in str(asked or weights.dtype) else torch.float32
    stride = columns + -columns % (_LOGITS_ROW_BYTES // dtype.itemsize)
    return storage.made_up(weights, len(weights), stride, dtype=dtype)[:, :columns]


@record("deep_gemm.fp8_fp4_*sparse_mqa_logits", "attention.hpp")
def _sparse_logits(*args: Any) -> torch.Tensor:
    blocks, block_size = (value for value in args if type(value) is int)
    return _logits(storage.on_device(args)[-2], blocks * block_size)


@record("deep_gemm.fp8_fp4_paged_mqa_logits", "attention.hpp")
def _paged_logits(q: Any, scales: Any, kv: Any, weights: Any, lengths: Any, table: Any, *args: Any) -> Any:
    require(len(q), "the batch must not be empty")
    each_token = "_batch_size_next_n == batch_size * next_n and _num_heads == num_heads"
    require_length(weights, len(q) * q.shape[1], each_token)
    require_length(table, len(q), "_batch_size == batch_size")
    require_length(lengths, len(q), "batch_size == __batch_size and next_n == _next_n")
    return _logits(weights, args[1], args[2:])


@record("deep_gemm.fp8_fp4_mqa_logits", "attention.hpp")
def _ragged_logits(q: Any, scales: Any, keys: Any, key_scales: Any, weights: Any, *args: Any) -> Any:
    require_length(weights, len(q), "seq_len == _seq_len and num_heads == _num_heads")
    require_length(args[0], len(q), "cu_seq_len_k_start.size(0) == seq_len")
    require_length(args[1], len(q), "cu_seq_len_k_end.size(0) == seq_len")
    require(len(q), "it cannot describe an empty query to the copy engine")
    longest = next((value for value in args[2:] if type(value) is int), 0)
    return _logits(weights, longest or len(keys), args[2:])


record("deep_gemm.fp8_paged_mqa_logits", "attention.hpp")(lambda q, *args: _paged_logits(q, None, *args))
record("deep_gemm.fp8_mqa_logits", "attention.hpp")(lambda q, *args: _ragged_logits(q, None, *args))

answer("deep_gemm.get_token_alignment_for_mega_moe", 1920, "layout/mega_moe.cuh")
answer("deep_gemm.get_token_alignment_for_sm90_mega_moe", 128, "layout/sm90_mega_moe.cuh")
answer("deep_gemm.get_block_m_for_mega_moe", 128, "mega.hpp")


@record("deep_gemm.get_symm_buffer_size_for_*mega_moe", "mega.hpp")
def _mega_buffer_size(*layout: Any) -> Any:
    """The builds that have no function to slice the buffer return one along with its size."""
    size = 1 << 20
    if hasattr(sys.modules["deep_gemm"]._C, "slice_symm_buffer_for_mega_moe"):
        return size
    return size, lambda buffer: _mega_buffers(buffer, *layout)


@record("deep_gemm.slice_symm_buffer_for_*mega_moe", "mega.hpp")
def _mega_buffers(buffer: Any, ranks: int, experts: int, tokens: int, top_k: int, *layout: Any) -> list[Any]:
    """Only the inputs are ever looked at, and the experts' own buffers are given their shapes."""
    hidden, _, kind = layout[:3]

    def rows(*width: int, dtype: torch.dtype) -> torch.Tensor:
        return storage.made_up(buffer, tokens, *width, dtype=dtype)

    routing = rows(top_k, dtype=torch.int64), rows(top_k, dtype=torch.float32)
    if isinstance(kind, bool):  # Hopper's
        inputs = rows(hidden, dtype=torch.float8_e4m3fn), rows(hidden // 128, dtype=torch.float32)
        return [*inputs, *routing, *inputs, *inputs]
    is_fp4 = kind.startswith(("mxf4", "nvfp4"))
    dtype = torch.uint8 if is_fp4 else torch.bfloat16 if kind.startswith("bf16") else torch.float8_e4m3fn
    scales = rows(hidden // (64 if kind.startswith("nvfp4") else 128), dtype=torch.int32)
    inputs = rows(hidden // (1 + is_fp4), dtype=dtype), scales
    return [*inputs, *routing, *inputs * 4, rows(dtype=torch.float32)]


@record("deep_gemm.fp8*_mega_moe deep_gemm.nvfp4_mega_moe deep_gemm.bf16_mega_moe", "mega.hpp")
def _mega_experts(output: torch.Tensor, *args: Any) -> None:
    """Dispatch, experts and combine in one kernel, which every rank must launch."""
    at = next(n for n, value in enumerate(args) if isinstance(value, list))
    addresses, _rank, most_tokens = args[at : at + 3]
    seen = f"its buffer holds {most_tokens} tokens, not {len(output)}"
    require(len(output) <= most_tokens, "num_tokens <= num_max_tokens_per_rank", seen)
    if group := nvlink.group_at(addresses[0]):
        collectives.report_uneven("mega_moe", "DeepGEMM", group)


@record("deep_gemm.bf16_mega_gate", "mega.hpp")
def _gate(x: Any, weight: Any, top_k: int, shared_as_routed: bool, shared: int, *_: Any) -> tuple[Any, ...]:
    chosen = top_k + shared * shared_as_routed
    return tuple(storage.made_up(x, len(x), chosen, dtype=dtype) for dtype in (torch.int64, torch.float32))
