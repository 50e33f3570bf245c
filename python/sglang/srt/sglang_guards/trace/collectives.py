"""Reports a batch's or a graph's collectives, made through torch or SGLang's own NCCL binding."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ..common.imports import after_import
from ..inventory import hooked
from . import events, frames, graphs, hooking, ranks, towers

PASSES_ON = (Exception,)  # What the watched call raises.
PAIRWISE = ("send", "recv", "isend", "irecv")
TORCH_COLLECTIVES = tuple(
    name
    for name in (
        *("all_reduce", "all_gather", "reduce_scatter", "all_to_all_single", "broadcast"),
        *PAIRWISE,
        *("all_gather_into_tensor", "all_gather_single", "reduce_scatter_tensor", "reduce_scatter_single"),
        *("all_to_all", "reduce", "gather", "scatter"),
    )
    if hasattr(dist, name)
)


class _Inside(threading.local):
    collective = False


_inside = _Inside()
# SGLang's NCCL binding goes by a group's CPU twin. Its calls stand in for torch's, so they are one series.
_same_group: dict[str, str] = {}


def install() -> None:
    for name in set(TORCH_COLLECTIVES) - set(PAIRWISE):
        setattr(dist, name, _watched(getattr(dist, name), "group"))
    for method in (
        *(hooked.NCCL_ALL_REDUCE, hooked.NCCL_OUTPLACE_ALL_REDUCE, hooked.NCCL_ALL_GATHER),
        *(hooked.NCCL_REDUCE_SCATTER, hooked.NCCL_ALL_TO_ALL, hooked.NCCL_BROADCAST),
    ):
        hooking.replace(method, functools.partial(_watched, group_from="self"))
    hooking.wrap(hooked.GROUP_START, _note_twin)
    after_import("deep_ep", lambda module: _watch_deep_ep(module.Buffer))


def _note_twin(start: Callable[..., Any], coordinator: Any, *args: Any, **kwargs: Any) -> None:
    start(coordinator, *args, **kwargs)
    if coordinator.cpu_group is not None and coordinator.device_group is not None:
        _same_group[coordinator.cpu_group.group_name] = coordinator.device_group.group_name


def report_uneven(operation: str, library: str, group: Any) -> None:
    """Where ranks send unequal numbers of tokens, only the calls themselves can be compared."""
    if _is_compared():
        _emit(operation, library, group, [], "tokens")


def report_fused(operation: str, library: str, group: Any, tensor: torch.Tensor) -> None:
    """For a kernel that is a collective itself, on equal buffers."""
    if _is_compared():
        _report(operation, library, group, [tensor], {})


def _watch_deep_ep(buffer: Any) -> None:
    def watch(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
            report_uneven(method.__name__, "DeepEP", self.group)
            return method(self, *args, **kwargs)

        return watched

    for name in ("dispatch", "combine", "low_latency_dispatch", "low_latency_combine"):
        setattr(buffer, name, watch(getattr(buffer, name)))


def _is_compared() -> bool:
    # Between batches, a scheduler with nothing to do may gather its peers' states without end.
    return "batch" in ranks.under_way or bool(graphs.under_capture)


def _watched(collective: Callable[..., Any], group_from: str) -> Callable[..., Any]:
    names = list(inspect.signature(collective).parameters)

    @functools.wraps(collective)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if _inside.collective:  # One collective may be built out of others.
            return collective(*args, **kwargs)
        given = dict(zip(names, args, strict=False)) | kwargs
        tensors = [value for value in given.values() if isinstance(value, torch.Tensor) and value.is_cuda]
        communicator = given["self"] if group_from == "self" else None
        if tensors and _is_compared() and not (communicator and communicator.disabled):
            group = communicator.group if communicator else given.get("group")
            _report(
                collective.__name__,
                "pynccl" if communicator else "torch",
                group or dist.group.WORLD,
                tensors,
                given,
            )
        _inside.collective = True
        try:
            return collective(*args, **kwargs)
        finally:
            _inside.collective = False

    return watched


def _report(
    operation: str, library: str, group: Any, tensors: list[torch.Tensor], given: dict[str, Any]
) -> None:
    # Only what must be equal on every rank: the whole buffer's size, and how it is split.
    uneven = given.get("input_split_sizes") or given.get("output_split_sizes")
    elements = [] if uneven else [max(tensor.numel() for tensor in tensors), *(given.get("sizes") or ())]
    _emit(operation, library, group, elements, str(tensors[0].dtype).removeprefix("torch."))


def _emit(operation: str, library: str, group: Any, elements: list[int], dtype: str) -> None:
    members = dist.get_process_group_ranks(group)
    name = _same_group.get(group.group_name, group.group_name)
    origin = frames.origin()._asdict()
    origin["in_tower"] = towers.line()
    events.emit(events.Collective(name, members, operation, elements, dtype, library=library, **origin))
