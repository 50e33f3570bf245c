"""FlashAttention 3, from sglang-kernel or a package of its own. The source is its hopper/flash_api.cpp."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any

import torch

from ..tensors import storage
from .records import built_for, record, require, require_length

_SOURCE = "hopper/flash_api.cpp"

built_for("sgl_*.fwd", (8, 9), "is_fa3_supported in sgl_kernel/flash_attn.py")


def install() -> None:
    if not importlib.util.find_spec("sgl_fa3"):
        sys.meta_path.append(_FromSglangKernel())


class _FromSglangKernel:
    """Imports `sgl_fa3` as the module that it was before it moved."""

    def find_spec(self, name: str, *args: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "sgl_fa3" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None: ...

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = importlib.import_module("sgl_kernel.flash_attn")


@record("sgl_*.get_scheduler_metadata", _SOURCE)
def _schedule(batch: int, *args: Any) -> torch.Tensor:
    lengths = storage.on_device(args)[0]
    return storage.made_up(lengths, 1 + batch + -batch % 4, dtype=torch.int32)


@record("sgl_*.fwd", _SOURCE)
def _attend(q: Any, k: Any, v: Any, *args: Any, **options: Any) -> tuple[Any, ...]:
    out, query_starts, key_lengths, page_table = args[3], args[4], args[8], args[11]
    batch = len(q) if query_starts is None else len(query_starts) - 1
    require_length(page_table, batch, "batch_size must be equal to batch_size_k")
    require_length(key_lengths, batch, "seqused_k must have shape (batch_size)")
    shape = (*q.shape[:-1], v.shape[-1])
    rows = "batch_size, seqlen_q" if query_starts is None else "total_q"
    require(out is None or out.shape == shape, f"out must have shape ({rows}, num_heads, head_size_v)")
    if out is None:
        out = storage.made_up(q, *shape, dtype=torch.bfloat16 if q.itemsize == 1 else q.dtype)
    return out, storage.made_up(q, *q.shape[:-3], q.shape[-2], q.shape[-3], dtype=torch.float32), None, None
