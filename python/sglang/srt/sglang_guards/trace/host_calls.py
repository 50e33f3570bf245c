"""Counts the collectives that a scheduler makes on the host, as HiCache does between batches.

An idle scheduler makes them without end, so only their number is told: as a batch begins, and when it stalls.
"""

import functools
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from ..inventory import hooked
from . import events, frames, hooking

PASSES_ON = (Exception,)  # What the watched call raises.
_made = Counter[tuple[Any, str]]()  # By group and place.
_members: dict[Any, list[int]] = {}
_batches = 0
_scheduler: int | None = None  # Its thread. The others keep no step with the batches.


def install() -> None:
    hooking.wrap(hooked.EVENT_LOOP, _loop)
    hooking.wrap(hooked.RUN_BATCH, _batch)
    hooking.wrap(hooked.SHARED_MEMORY_GATHER, _gather)
    dist.all_reduce = _counted(dist.all_reduce)
    events.listeners.append(lambda event: _tell(False) if isinstance(event, events.Stalled) else None)


def _loop(loop: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    global _scheduler
    _scheduler = threading.get_ident()
    return loop(*args, **kwargs)


def _batch(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    global _batches
    _tell(True)
    _batches += 1
    return run(*args, **kwargs)


def _gather(gather: Callable[..., Any], exchange: Any, *args: Any, **kwargs: Any) -> Any:
    _count(exchange.group)
    return gather(exchange, *args, **kwargs)


def _counted(all_reduce: Callable[..., Any]) -> Any:
    @functools.wraps(all_reduce)
    def counted(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if tensor.is_cpu:
            _count(kwargs.get("group", args[1] if len(args) > 1 else None) or dist.group.WORLD)
        return all_reduce(tensor, *args, **kwargs)

    return counted


def _count(group: Any) -> None:
    if threading.get_ident() == _scheduler and dist.get_world_size(group) > 1:
        if group not in _members:
            _members[group] = dist.get_process_group_ranks(group)
        _made[group, frames.where()] += 1


def _tell(begins: bool) -> None:
    made = [(_members[group], where, count) for (group, where), count in list(_made.items())]
    events.emit(events.HostCalls(made, _batches, begins))
