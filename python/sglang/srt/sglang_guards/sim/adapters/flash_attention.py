"""FlashAttention 3 and 4."""

from typing import Any

import torch

from ...gpus import Gpu
from .. import memory
from ..standins import kernel


def install(gpu: Gpu) -> None:
    for library in ("sgl_kernel", "sgl_fa3", "flash_attn"):
        kernel(f"{library}.flash_attn_varlen_func")(_varlen)


def _varlen(q: torch.Tensor, k: Any, v: torch.Tensor, *_: Any, **options: Any) -> Any:
    output = options.get("out")
    output = memory.made_up(q, *q.shape[:-1], v.shape[-1]) if output is None else output
    if options.get("return_softmax_lse") or options.get("return_lse"):
        return output, memory.made_up(q, q.shape[-2], len(q), dtype=torch.float32)
    return output
