"""Process groups for a server of which only the first rank of each pipeline stage runs.

Within a stage, each peer is taken to give what that rank gives. Between stages, messages really travel.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import FileStore

from ...trace.collectives import PAIRWISE

PASSES_ON = (RuntimeError, ValueError)  # What torch says of the caller's arguments.
# These mean the same with fewer members.
_BETWEEN_STAGES = (*PAIRWISE, "all_reduce", "broadcast")


class _Groups:
    def __init__(self, ranks_a_stage: int, meeting_file: str) -> None:
        self._ranks_a_stage, self._meeting_file = ranks_a_stage, meeting_file
        self._present: list[int] = []
        self._of_those_present: Any = None

    def start(self, start: Callable[..., Any], **kwargs: Any) -> None:
        from torch.testing._internal.distributed import fake_pg  # noqa: F401  It registers the backend.

        store = FileStore(self._meeting_file, -1)
        start("fake", store=store, **{name: kwargs[name] for name in ("world_size", "rank", "timeout")})
        self._present = [*range(0, dist.get_world_size(), self._ranks_a_stage)]
        if self._present[1:]:
            self._of_those_present = dist.new_group(self._present, timeout=kwargs["timeout"])

    def add(self, add: Callable[..., Any], ranks: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_whole = self._present[1:] and ranks is not None and [*ranks] == self._present
        kept = {name: value for name, value in kwargs.items() if name not in ("pg_options", "device_id")}
        return add(ranks, *args, **kept | {"backend": "gloo" if is_whole else "fake"})

    def call(self, collective: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def among_those_present(given: Any) -> Any:
            is_world = isinstance(given, dist.ProcessGroup) and given.size() == dist.get_world_size()
            return self._of_those_present if is_world and self._ranks_a_stage > 1 else given

        if self._of_those_present is None:
            return collective(*args, **kwargs)
        named = {name: among_those_present(value) for name, value in kwargs.items()}
        return collective(*map(among_those_present, args), **named)


def install(ranks_a_stage: int, meeting_file: str) -> None:
    """In place of what `collectives` made of the two functions that make groups."""
    groups, made_by_torch = _Groups(ranks_a_stage, meeting_file), dist.distributed_c10d
    dist.init_process_group = functools.partial(groups.start, made_by_torch.init_process_group)
    dist.new_group = functools.partial(groups.add, made_by_torch.new_group)
    dist.monitored_barrier = lambda *args, **kwargs: None
    for name in _BETWEEN_STAGES:
        collective = getattr(dist, name)
        setattr(dist, name, functools.wraps(collective)(functools.partial(groups.call, collective)))
