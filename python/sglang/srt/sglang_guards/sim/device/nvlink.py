"""Memory that the cards of a node share over NVLink, on which custom and fused collectives are built.

Nothing travels through it. A peer's part is a block of made-up values, and its address leads nowhere.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from ...common.gpus import Gpu
from ...common.imports import after_import
from ...inventory import hooked
from ...trace import hooking
from ..tensors import storage

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
FIRST_ADDRESS = 1 << 60  # Above any that a process can map.
_SPACING = 1 << 40
_groups: list[Any] = []


def install(gpu: Gpu) -> None:
    hooking.wrap(hooked.IS_FULL_NVLINK, lambda *_, **__: gpu.has_nvlink)
    hooking.wrap(hooked.CAN_P2P, lambda *_, **__: True)
    hooking.wrap(hooked.IS_ONE_CLIQUE, lambda *_, **__: False)  # That would take a link between nodes.
    hooking.replace(hooked.PHYSICAL_INDEX, lambda _: storage.index_of)
    after_import("torch.distributed._symmetric_memory", _replace_allocator)
    vars(torch._C)["_construct_storage_from_data_pointer"] = _storage_at
    native: Any = torch._C._distributed_c10d._SymmetricMemory
    native.empty_strided_p2p = staticmethod(_empty_strided)
    native.rendezvous = staticmethod(Shared)
    native.has_multicast_support = staticmethod(lambda *args: gpu.has_multicast)
    Shared.has_multicast = gpu.has_multicast


def _replace_allocator(module: Any) -> None:
    module.empty = lambda *size, **options: storage.made_up(torch.empty(*size, **options))
    module.rendezvous = Shared
    module.enable_symm_mem_for_group = module.set_backend = lambda name: None
    module.get_backend = lambda device: "CUDA"


def _storage_at(address: int, device: Any, size: int) -> Any:
    """For memory that was mapped through the driver."""
    block = storage.allocate([size], [1], torch.uint8, storage.index_of(device))
    return storage.mark(block, storage.Contents.MADE_UP).untyped_storage()


def _empty_strided(size: Any, strides: Any, dtype: Any, device: Any, group_name: Any = None, *_: Any) -> Any:
    block = storage.allocate(size, strides, dtype, storage.index_of(device))
    return share(block, group_name) if group_name else block


def share(tensor: torch.Tensor, group: Any) -> torch.Tensor:
    named = dist.distributed_c10d._resolve_process_group(group) if isinstance(group, str) else group  # type: ignore[attr-defined, arg-type]
    tensor.untyped_storage().shared_with = named  # type: ignore[attr-defined]
    return storage.mark(tensor, storage.Contents.MADE_UP)


def group_sharing(tensor: torch.Tensor) -> Any:
    return getattr(tensor.untyped_storage(), "shared_with", None)


def new_address(group: Any) -> int:
    _groups.append(group)
    return FIRST_ADDRESS + _SPACING * (len(_groups) - 1)


def group_at(address: int) -> Any:
    return _groups[(address - FIRST_ADDRESS) // _SPACING] if address >= FIRST_ADDRESS else None


class Shared:
    """Torch's handle on a block that each rank of a group has."""

    signal_pad_size = 9216
    offset = 0
    has_multicast = True

    def __init__(self, tensor: torch.Tensor, group: Any = None, group_name: str | None = None) -> None:
        self._tensor = share(tensor, group or group_name or group_sharing(tensor))
        self._group = group_sharing(tensor)
        self.rank, self.world_size = self._group.rank(), self._group.size()
        self.buffer_size = tensor.nbytes
        address = self.buffer_ptrs_dev = self.signal_pad_ptrs_dev = new_address(self._group)
        self.multicast_ptr = address if self.has_multicast else 0
        self.buffer_ptrs = self.signal_pad_ptrs = [address] * self.world_size

    def get_buffer(self, rank: int, sizes: Sequence[int], dtype: Any, storage_offset: int = 0) -> Any:
        return share(self._tensor.new_empty(sizes, dtype=dtype), self._group)

    get_remote_tensor = get_buffer

    def get_signal_pad(self, rank: int, sizes: Any = None, dtype: Any = torch.uint32, *_: Any) -> Any:
        return self.get_buffer(rank, sizes or [self.signal_pad_size // dtype.itemsize], dtype)

    def barrier(self, channel: int = 0, timeout_ms: int = 0) -> None: ...
