"""FlashAttention 3 and 4."""

from typing import Any

import torch

from ...gpus import Gpu
from ...patching.imports import after_import
from ...trace import launches
from .. import memory
from ..standins import kernel


def install(gpu: Gpu) -> None:
    for library in ("sgl_kernel", "sgl_fa3", "flash_attn"):
        kernel(f"{library}.flash_attn_varlen_func {library}.flash_attn_with_kvcache")(_varlen)
        kernel(f"{library}.get_scheduler_metadata")(_schedule)
    after_import("sglang.kernels.ops.attention.flash_attn.cute.interface", _replace_vendored)


def _replace_vendored(module: Any) -> None:
    """SGLang carries its own copy of FlashAttention 4, which returns the log-sum-exp or None as well."""

    def attend(*args: Any, **options: Any) -> Any:
        result = _varlen(*args, **options)
        return result if isinstance(result, tuple) else (result, None)

    module.flash_attn_varlen_func = launches.reported("library", "flash_attn.flash_attn_varlen_func", attend)


def _schedule(batch_size: int, cache_seqlens: torch.Tensor, **_: Any) -> torch.Tensor:
    return memory.made_up(cache_seqlens, 1 + batch_size + -batch_size % 4, dtype=torch.int32)


def _varlen(q: torch.Tensor, k: Any, v: torch.Tensor, *_: Any, **options: Any) -> Any:
    output = options.get("out")
    dtype = torch.bfloat16 if q.itemsize == 1 else q.dtype
    output = memory.made_up(q, *q.shape[:-1], v.shape[-1], dtype=dtype) if output is None else output
    if options.get("return_softmax_lse") or options.get("return_lse"):
        return output, memory.made_up(q, q.shape[-2], len(q), dtype=torch.float32)
    return output
