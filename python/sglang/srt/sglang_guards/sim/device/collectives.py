"""NCCL's collectives, over gloo.

Bulk tensors hold no values, so nothing is sent for them. The check still compares every rank's calls.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ...trace import ranks
from ...trace.collectives import PAIRWISE, TORCH_COLLECTIVES
from ..accounts import through_collectives
from ..pad_rows import marks, through_kernels
from ..tensors import draws, storage
from ..tensors.operators import is_bulk
from . import graphs

PASSES_ON = (RuntimeError, IndexError, ValueError)  # What torch says of the caller's arguments.
# NCCL looks only at the sizes of these buffers, where gloo minds their shapes too.
_FLAT = ("all_gather_into_tensor", "all_gather_single", "reduce_scatter_tensor", "reduce_scatter_single")


def install() -> None:
    for name in ("init_process_group", "new_group"):
        setattr(dist, name, _on_gloo(getattr(dist, name)))
    for name in TORCH_COLLECTIVES:
        setattr(dist, name, through_collectives.entered(_on_host(getattr(dist, name))))
    dist.distributed_c10d._check_op = lambda op: None  # It knows only torch's own isend and irecv.
    dist.batch_isend_irecv = lambda p2p_op_list: [
        each.op(each.tensor, each.peer, each.group, each.tag) for each in p2p_op_list
    ]
    barrier = dist.barrier
    dist.barrier = lambda *args, device_ids=None, **kwargs: barrier(*args, **kwargs)


def _on_gloo(create: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(create)
    def create_on_gloo(*args: Any, pg_options: Any = None, device_id: Any = None, **kwargs: Any) -> Any:
        return create(*args, **kwargs | {"backend": "gloo"})

    return create_on_gloo


class _Finished:
    def wait(self, timeout: Any = None) -> bool:
        return True

    is_completed = wait


def _on_host(collective: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(collective).parameters

    @functools.wraps(collective)
    def run(*args: Any, **kwargs: Any) -> Any:
        named = (kwargs[name] for name in parameters if name in kwargs)
        tensors = storage.on_device((*args, *named))
        if not tensors:
            return collective(*args, **kwargs)
        if collective.__name__ in _FLAT:
            _check_sizes(
                collective.__name__, tensors[0], tensors[1], dist.get_world_size(_group_in(args, kwargs))
            )
        if marks.may_matter(tensors):
            group = _group_in(args, kwargs)
            through_kernels.collective(
                collective.__name__, tensors, dist.get_rank(group), dist.get_world_size(group)
            )
        # Rows may differ between ranks, so only the dtype can decide alike on all of them.
        if tensors[0].dtype in (torch.int32, torch.int64) or not _may_be_bulk(collective, tensors):
            state = storage.Contents.MADE_UP if storage.any_made_up(tensors) else storage.Contents.REAL
            given = storage.to_host(args)
            if collective.__name__ in _FLAT:
                given = [each.view(-1) if torch.is_tensor(each) else each for each in given]
            work = collective(*given, **storage.to_host(kwargs))
            graphs.on_replay(lambda: (again := run(*args, **kwargs)) and again.wait())
        else:
            state = storage.Contents.MADE_UP
            if not (ranks.under_way or graphs.is_capturing() or collective.__name__ in PAIRWISE):
                dist.barrier(
                    _group_in(args, kwargs)
                )  # Between batches no calls are compared, so they have to meet.
            work = _Finished() if kwargs.get("async_op") or collective.__name__[0] == "i" else None
        for tensor in storage.on_device((*args, *kwargs.values())[:1]):
            storage.mark(tensor, state)
            draws.after_write(tensor)
        return work

    return run


def _check_sizes(operation: str, output: torch.Tensor, given: torch.Tensor, ranks: int) -> None:
    """In the words of torch's ProcessGroupNCCL.cpp."""
    if "gather" in operation and output.numel() != given.numel() * ranks:
        raise ValueError("output tensor size must be equal to world_size times input tensor size")
    if "scatter" in operation and given.numel() != output.numel() * ranks:
        raise ValueError("input tensor must be the same size as output size times world size")


def _group_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return next((each for each in (*args, *kwargs.values()) if isinstance(each, dist.ProcessGroup)), None)


def _may_be_bulk(collective: Callable[..., Any], tensors: list[torch.Tensor]) -> bool:
    uneven = collective.__name__.startswith("all_to_all")
    return uneven or tensors[0].dtype.itemsize < 4 or any(map(is_bulk, tensors))
