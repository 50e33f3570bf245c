"""FlashInfer's all-to-all and fused all-reduce, and the NVLink memory that it maps for them by hand."""

import ctypes
import itertools
from typing import Any

import torch

from ...common.imports import after_import
from ...trace import collectives
from .. import gaps
from ..device import nvlink
from ..tensors import storage
from .records import answer, record, require, require_length

_SOURCE = "nvlink_one_sided_alltoall.cu, trtllm_moe_alltoall.cu"
_ALIGNMENT = 256
# What its Python reads of the workspace's layout, and then the layout's limits.
_FIELDS = ("MAX_NUM_TOKENS_INDEX", "COMBINE_INPUT_SIZE_INDEX", "WORKSPACE_SIZE_INDEX")
_CONSTANTS = {name: position for position, name in enumerate(_FIELDS)} | {
    "NUM_METAINFO_FIELDS": len(_FIELDS),
    "MAX_RANKS": 64,
    "MAX_PAYLOADS": 4,
    "WORKSPACE_ALIGNMENT": _ALIGNMENT,
}


def install() -> None:
    after_import("flashinfer.comm.mnnvl", _replace_memory)
    after_import("flashinfer.comm.cuda_ipc", _replace_runtime)


def _nothing(*args: Any, **kwargs: Any) -> None: ...


def _replace_runtime(module: Any) -> None:
    module.cudart = gaps.Facts(cudaMalloc=ctypes.c_void_p, cudaMemset=_nothing, cudaMemcpy=_nothing)


def _replace_memory(module: Any) -> None:
    def allocate(self: Any, mapping: Any, size: int) -> None:
        group = mapped.get_comm(mapping)._group
        self._block = nvlink.share(torch.empty(group.size(), size, dtype=torch.uint8, device="cuda"), group)

    mapped = module.MnnvlMemory
    mapped.__init__, mapped.__del__, mapped.mapped = allocate, _nothing, True
    mapped.initialize, mapped.supports_mnnvl = _nothing, lambda: True
    mapped.as_torch_strided_tensor = lambda self, dtype: self._block.view(dtype)
    module.SymmDeviceMemory = _SymmetricMemory


class _SymmetricMemory:
    mapped = True
    lamport_initialize = _nothing

    def __init__(self, buf_size: int, group_size: int, *args: Any, **options: Any) -> None:
        backend = options.get("comm_backend_for_handle_transfer") or args[2]
        address = nvlink.new_address(backend._group)
        self.get_usable_buffer_size = lambda: buf_size
        self.get_buffer_ptrs_host = lambda: [address] * group_size
        self.get_buffer_ptrs_dev = self.get_unicast_ptr = self.get_multicast_ptr = lambda *rank: address


@record("flashinfer.*.trtllm*_allreduce_fusion", "trtllm_allreduce_fusion.cu, trtllm_mnnvl_allreduce.cu")
def _fused_all_reduce(tokens: torch.Tensor, *args: Any) -> None:
    tables = [each for each in storage.on_device(args) if each.dtype is torch.int64]
    address = int(tables[0][0]) if tables else max(value for value in args if type(value) is int)
    collectives.report_fused("allreduce_fusion", "FlashInfer", nvlink.group_at(address), tokens)


answer("flashinfer.*.moe_a2a_get_metainfo_index_pairs", (list(_CONSTANTS), _CONSTANTS.values()), _SOURCE)
answer("flashinfer.*.moe_a2a_get_aux_data_size", _ALIGNMENT, _SOURCE)
# The faster protocol for small steps has the same arguments and results.
answer("flashinfer.*.moe_a2a_sentinel_available", False, _SOURCE)


@record("flashinfer.*.moe_a2a_get_workspace_layout", _SOURCE)
def _layout(
    ranks: int, most_tokens: int, top_k: int, sent_bytes: int, returned_bytes: int, *args: Any
) -> None:
    args[-1].copy_(torch.tensor([most_tokens, returned_bytes, sent_bytes + returned_bytes], device="cpu"))


@record("flashinfer.*.moe_a2a_initialize", _SOURCE)
def _initialize(workspace: torch.Tensor, *args: Any) -> torch.Tensor | None:
    """Before 0.7 it makes the layout itself."""
    return None if torch.is_tensor(args[0]) else torch.tensor([args[2], 0, 0], device="cpu")


@record("flashinfer.*.moe_a2a_dispatch", _SOURCE)
def _dispatch(routes: Any, payloads: Any, workspace: Any, layout: Any, rows: int, *args: Any) -> Any:
    """Each rank receives `rows` rows from every rank, whatever the routes."""
    require(0 < rows <= layout[0], f"the step's tokens per rank must be from 1 to {layout[0]}, not {rows}")
    require(len(routes) <= rows, f"this rank has {len(routes)} tokens, and the step allows {rows}")
    for number, each in enumerate(payloads):
        require_length(each, len(routes), f"payload {number} first dimension must match local_num_tokens")
    collectives.report_uneven("moe_a2a_dispatch", "FlashInfer", nvlink.group_sharing(workspace))
    sizes = [len(workspace) * rows * each.shape[1] * each.itemsize for each in payloads]
    *starts, end = itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    is_older = not layout[2]
    return (starts, sizes, end, -1, 0) if is_older else (starts, end, -1)


@record("flashinfer.*.moe_a2a_combine*", _SOURCE)
def _combine(results: torch.Tensor, tokens: int, workspace: torch.Tensor, *_: Any) -> torch.Tensor:
    collectives.report_uneven("moe_a2a_combine", "FlashInfer", nvlink.group_sharing(workspace))
    return storage.made_up(results, tokens, results.shape[-1])
