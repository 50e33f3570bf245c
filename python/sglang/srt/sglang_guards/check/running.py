"""Starts a server and its peer. A pair that has passed in one role stays up for the check of the other."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..common import scratch
from ..launch import pair
from ..launch.options import Options
from ..launch.server.plan import Plan
from ..launch.server.processes import RunningServer
from .analysis.timeline import Timeline

WORK = "sglang-guards-"


class Started(NamedTuple):
    plan: Plan
    server: RunningServer
    timeline: Timeline

    @classmethod
    def until_closed(cls, plan: Plan, servers: contextlib.ExitStack) -> "Started":
        server = servers.enter_context(RunningServer(plan, plan.log))
        return cls(plan, server, Timeline(Path(plan.setup.trace_dir), plan.layout))


class Running(contextlib.ExitStack):
    """Its folder lasts until it is closed, and its servers until then or `stop`."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        with contextlib.ExitStack() as files:
            self.plan, self.peer_plan = pair.plan(options, files.enter_context(scratch.folder(WORK)))
            self.push(files.pop_all())
        self._servers = self.enter_context(contextlib.ExitStack())
        self._started: list[Started] = []

    def start(self) -> tuple[Started, Started | None]:
        """The checked server, and its peer if it has one."""
        for plan in filter(None, [self.plan, self.peer_plan][len(self._started) :]):
            self._started.append(Started.until_closed(plan, self._servers))
        return self._started[0], self._started[1] if self.peer_plan else None

    def stop(self) -> None:
        self._servers.close()

    def swap(self) -> None:
        assert self.peer_plan
        self.plan, self.peer_plan = self.peer_plan, self.plan
        self._started.reverse()


class Launcher(contextlib.ExitStack):
    """For all the checks of one command, in their order."""

    def __init__(self, checks: Iterable[Options]) -> None:
        super().__init__()
        self._to_come = [*map(_as_compared, checks)]
        self._kept: tuple[Options, Running] | None = None
        self.callback(self._drop)

    def get(self, options: Options) -> Running:
        """The caller closes it, or gives it to `keep`."""
        wanted = _as_compared(options)
        if self._to_come[:1] == [wanted]:
            del self._to_come[0]
        if self._kept and self._kept[0] == wanted:
            (_, running), self._kept = self._kept, None
            return running
        self._drop()
        return Running(options)

    def keep(self, running: Running, options: Options) -> bool:
        """Only if the peer's check comes next. On real GPUs the reference needs the cards first."""
        swapped = _as_compared(replace(options, server=options.peer, peer=options.server))
        if options.on == "sim" and running.peer_plan and self._to_come[:1] == [swapped]:
            running.swap()
            self._kept = swapped, running
        return self._kept is not None

    def _drop(self) -> None:
        if self._kept:
            (_, running), self._kept = self._kept, None
            running.close()


def _as_compared(options: Options) -> Options:
    return replace(options, logs=None)
