"""SGLang's own binding to libnccl. Its communicator keeps its interface, and uses torch's collectives."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ...inventory import hooked
from ...trace import hooking
from .. import gaps
from ..accounts import through_collectives
from ..memory import card

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
# A communicator's buffers. docs/memory.md says where these figures are from.
_GIB_FOR_TWO, _GIB_FOR_MORE = 0.3, 1.2


def install() -> None:
    hooking.replace(hooked.NCCL_START, lambda _: _start)
    hooking.wrap(hooked.NCCL_GROUP_START, lambda *_: None)
    hooking.wrap(hooked.NCCL_GROUP_END, lambda *_: None)
    hooking.wrap(hooked.NCCL_STREAM, lambda *_: gaps.gap("a direct NCCL send or receive"))
    for target, method in (
        (hooked.NCCL_ALL_REDUCE, _all_reduce),
        (hooked.NCCL_OUTPLACE_ALL_REDUCE, _outplace_all_reduce),
        (hooked.NCCL_ALL_GATHER, _all_gather),
        (hooked.NCCL_REDUCE_SCATTER, _reduce_scatter),
        (hooked.NCCL_ALL_TO_ALL, _all_to_all_single),
        (hooked.NCCL_BROADCAST, _broadcast),
    ):
        hooking.wrap(target, functools.partial(_when_enabled, through_collectives.entered(method)))


def _when_enabled(
    method: Callable[..., Any], original: Callable[..., Any], communicator: Any, *args: Any, **kwargs: Any
) -> Any:
    return None if communicator.disabled else method(communicator, *args, **kwargs)


def _start(communicator: Any, group: Any, device: Any, *args: Any, **kwargs: Any) -> None:
    communicator.group, communicator.device = group, torch.device(device)
    communicator.rank, communicator.world_size = dist.get_rank(group), dist.get_world_size(group)
    communicator.available, communicator.disabled = communicator.world_size > 1, True
    if communicator.available:
        card.take_outside_torch(
            int(card.GIB * (_GIB_FOR_TWO if communicator.world_size == 2 else _GIB_FOR_MORE))
        )


def _all_reduce(communicator: Any, tensor: Any, op: Any = dist.ReduceOp.SUM) -> None:
    dist.all_reduce(tensor, op, communicator.group)


def _outplace_all_reduce(communicator: Any, in_tensor: Any, out_tensor: Any = None, **options: Any) -> Any:
    result = in_tensor.clone() if out_tensor is None else out_tensor.copy_(in_tensor)
    _all_reduce(communicator, result, **options)
    return result


def _all_gather(communicator: Any, output_tensor: Any, input_tensor: Any, sizes: Any = None) -> None:
    if sizes is None:
        # NCCL is told only the input's size, and leaves the rest of a larger output as it is.
        filled = output_tensor.view(-1)[: input_tensor.numel() * communicator.world_size]
        dist.all_gather_into_tensor(filled, input_tensor.reshape(-1), communicator.group)
        return
    parts = output_tensor.split(list(sizes))
    parts[communicator.rank].copy_(input_tensor)
    for root, part in enumerate(parts):
        _broadcast(communicator, part, root)


def _reduce_scatter(
    communicator: Any, output_tensor: Any, input_tensor: Any, op: Any = dist.ReduceOp.SUM, sizes: Any = None
) -> None:
    total = _outplace_all_reduce(communicator, input_tensor, op=op)
    parts = (
        total.view(-1).tensor_split(communicator.world_size) if sizes is None else total.split(list(sizes))
    )
    output_tensor.copy_(parts[communicator.rank].view_as(output_tensor))


def _all_to_all_single(communicator: Any, output_tensor: Any, input_tensor: Any) -> None:
    dist.all_to_all_single(output_tensor, input_tensor, group=communicator.group)


def _broadcast(communicator: Any, tensor: Any, src: int) -> None:
    dist.broadcast(tensor, group=communicator.group, group_src=src)
