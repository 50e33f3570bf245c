"""FlashInfer's attention: its planned wrappers and the TRT-LLM kernels."""

from typing import Any

import torch

from ...gpus import Gpu
from ...trace import launches
from .. import gaps, memory
from ..standins import kernel, provide


class _Wrapper:
    """Planning is host work, of which only the call is of interest."""

    def __init__(self, *args: Any, use_cuda_graph: bool = False, **options: Any) -> None:
        self.is_cuda_graph_enabled = use_cuda_graph
        self._paged_kv_indices_buf = options.get(
            "paged_kv_indices_buffer", options.get("paged_kv_indices_buf")
        )
        self._custom_mask_buf = options.get("custom_mask_buf")
        # SGLang's shortcut for planning MLA reaches for these.
        self._cached_module = gaps.Facts(plan=self.plan)
        self._float_workspace_buffer = self._int_workspace_buffer = None
        self._pin_memory_int_workspace_buffer = None

    def plan(self, *args: Any, **options: Any) -> None:
        launches.report("library", f"flashinfer.{type(self).__name__}.plan", args)

    def run(self, q: torch.Tensor, *args: Any, return_lse: bool = False, **options: Any) -> Any:
        launches.report("library", f"flashinfer.{type(self).__name__}.run", (q, *args))
        ragged = "Ragged" in type(self).__name__
        return _attend(q, args[1].shape[-1] if ragged else q.shape[-1], return_lse, options.get("out"))

    def forward_return_lse(self, *args: Any, **options: Any) -> Any:
        return self.run(*args, return_lse=True, **options)

    begin_forward, forward = plan, run


def install(gpu: Gpu) -> None:
    for kind in (
        "DecodeWithPagedKVCache",
        "PrefillWithPagedKVCache",
        "PrefillWithRaggedKVCache",
        "MLAPagedAttention",
    ):
        provide(f"flashinfer.Batch{kind}Wrapper", type(f"Batch{kind}Wrapper", (_Wrapper,), {}))
    provide("flashinfer.fast_decode_plan", _Wrapper.plan)
    provide(
        "flashinfer._grouped_size_compiled_for_decode_kernels",
        lambda num_qo_heads, num_kv_heads: num_qo_heads // num_kv_heads in (1, 2, 3, 4, 8),
    )
    provide("flashinfer.get_device_sm_count", lambda device: gpu.multiprocessors)
    provide("flashinfer.get_trtllm_gen_multi_ctas_kv_counter_bytes", lambda *args, **options: 1 << 16)
    kernel("flashinfer.trtllm_batch_decode_with_kv_cache flashinfer.trtllm_batch_context_with_kv_cache")(
        _paged
    )
    kernel("flashinfer.trtllm_batch_decode_with_kv_cache_mla")(_latent)
    kernel("flashinfer.trtllm_ragged_attention_deepseek")(_ragged)
    kernel("flashinfer.merge_state sgl_kernel.merge_state_v2")(
        lambda values, lse, *args: (memory.made_up(values), memory.made_up(lse))
    )


def _attend(q: torch.Tensor, width: int, with_lse: Any, out: Any, dtype: Any = None) -> Any:
    dtype = dtype or (torch.bfloat16 if q.itemsize == 1 else q.dtype)
    output = memory.made_up(q, *q.shape[:-1], width, dtype=dtype) if out is None else out
    return (output, memory.made_up(q, *q.shape[:-1], dtype=torch.float32)) if with_lse else output


def _paged(query: torch.Tensor, **options: Any) -> Any:
    return _attend(
        query, query.shape[-1], options.get("return_lse"), options.get("out"), options.get("out_dtype")
    )


def _latent(query: torch.Tensor, kv_lora_rank: int, **options: Any) -> Any:
    return _attend(query, kv_lora_rank, options.get("return_lse"), options.get("out"))


def _ragged(query: torch.Tensor, value: torch.Tensor, **options: Any) -> Any:
    return _attend(query, value.shape[-1], options.get("return_lse"), options.get("out"))
