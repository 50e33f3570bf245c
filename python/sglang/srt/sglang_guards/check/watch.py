"""Waits on a server that the check started, and notices when waiting has become pointless."""

import time
from collections.abc import Callable

from ..launch.server.plan import Plan
from ..launch.server.processes import RunningServer, cpu_seconds, is_alive
from ..launch.step_override import StepOverride
from .analysis import handovers, hangs
from .analysis.collectives import Comparison
from .analysis.peers import Peers
from .analysis.sums import Sums
from .analysis.timeline import Timeline
from .progress import Progress
from .report.record import Finding

_POLL_SECONDS = 0.03
# Most waits are short, so polling starts at this pace and slows down.
_FIRST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.004, 0.1
# The overlap scheduler starts one more pass just after a request is answered.
_REST_SECONDS = 0.15
_STALL_SECONDS = 1
_SECONDS_TO_OTHER_NODES = 0.5
_LONGEST_HOLD = 5
_LONGEST_STRAGGLE = 30
_LAUNCHERS_LAST_SECONDS = 10


class Stopped(Exception):
    """The run cannot go on. The timeline says why, unless it simply ran out of time."""

    def __init__(self, timed_out: bool = False) -> None:
        self.timed_out = timed_out


class Watch:
    gives_orders = True

    def __init__(
        self, server: RunningServer, timeline: Timeline, plan: Plan, timeout: float, progress: Progress
    ) -> None:
        layout = plan.layout
        self._comparison = Comparison(timeline, layout.tp * layout.pp)
        self.sums = Sums(timeline, layout)
        self.peers = Peers(timeline, layout)
        self.lost: list[int] = []
        self.peer: Watch | None = None  # On the other server of a pair.
        self.has_stopped = False
        self._server, self._timeline, self._layout = server, timeline, layout
        self._timeout, self._progress, self._role = timeout, progress, plan.setup.role

    def begin(self, scenario: str) -> None:
        self._timeline.begin(scenario)
        if self.peer:
            self.peer.begin(scenario)

    def disagreements(self, finished: bool = False) -> list[Finding]:
        return self.peers.faults() or self._comparison.disagreements(finished)

    def hangs(self) -> list[Finding]:
        return hangs.deadlock(self._timeline, self._layout, time.time())

    def misrouted(self) -> list[Finding]:
        if not self.peer:
            return []
        prefill, decode = (self, self.peer) if self._role == "prefill" else (self.peer, self)
        return handovers.misrouted(prefill._timeline, prefill._layout, decode._timeline, time.time())

    def changes_steps(self, override: StepOverride) -> bool:
        graphed = [step for step in self._timeline.passes if step.graphs]
        if StepOverride.STRETCH in override:
            return any(step.shape == "decode" for step in graphed)
        return bool(graphed) or override != StepOverride.EAGER

    def until_held(self, names: dict[str, int], or_else: Callable[[], bool]) -> None:
        here = {self._layout.dp_rank_of(rank) for rank in self._timeline.ranks}
        awaited = {name for name, dp_rank in names.items() if dp_rank in here}
        # A rank on another node cannot be seen. One that gets a request late still takes it.
        earliest = time.monotonic() + _SECONDS_TO_OTHER_NODES * (len(awaited) < len(names))
        latest = time.monotonic() + _LONGEST_HOLD

        def is_on_its_way() -> bool:
            """A decode server can hold a request only once its peer has prefilled it."""
            peer = self.peer
            return peer is not None and (peer._timeline.in_pass or not peer._quiet_for(_LONGEST_HOLD))

        self.until(
            lambda: (
                (awaited <= self._timeline.held and time.monotonic() > earliest)
                or or_else()
                or (time.monotonic() > latest and not is_on_its_way())
            )
        )

    def until(self, done: Callable[[], bool]) -> None:
        began, watches = time.monotonic(), [self, *filter(None, [self.peer])]
        while True:
            for watch in watches:
                watch._look()
            if self.misrouted():
                raise Stopped
            if done():
                return
            if all(watch._quiet_for(self._timeout) for watch in watches):
                raise Stopped(timed_out=True)
            self._show()
            time.sleep(min(_FIRST_POLL_SECONDS + (time.monotonic() - began) / 10, _SLOWEST_POLL_SECONDS))

    def _look(self) -> None:
        timeline = self._timeline
        # In this order: a process writes its last words before it dies.
        gone = [rank for rank, process in timeline.ranks.items() if not is_alive(process.pid)]
        exited = self._server.exit_status() is not None
        timeline.refresh()
        # After a wrong transfer, its request may never be answered.
        is_broken = timeline.has_failure or timeline.has_wrong_transfer
        if is_broken or gone or exited or self.disagreements() or self.hangs():
            self.lost, self.has_stopped = gone, True
            raise Stopped

    def until_at_rest(self) -> None:
        timeline = self._timeline
        self.until(lambda: timeline.is_at_rest or (self._quiet_for(_REST_SECONDS) and not timeline.in_pass))
        # Such a fault ends no process, so every rank has had the whole round to show it.
        if self._timeline.has_silent_fault or self.sums.faults():
            raise Stopped

    def hear_out_the_launcher(self) -> None:
        """When it fails, it kills its ranks first and says why afterwards."""
        deadline = time.monotonic() + _LAUNCHERS_LAST_SECONDS
        while self.lost and not self._timeline.has_failure and time.monotonic() < deadline:
            exited = self._server.exit_status() is not None
            self._timeline.refresh()
            if exited:
                return
            time.sleep(_POLL_SECONDS)

    def let_stragglers_finish(self) -> None:
        """After a first failure, gives the other ranks time to fail too, or to get stuck."""
        while pids := self._stragglers():
            used = list(map(cpu_seconds, pids))
            time.sleep(_STALL_SECONDS)
            self._timeline.refresh()
            working = any(cpu_seconds(pid) - was > 0.02 for pid, was in zip(pids, used, strict=True))
            if self._quiet_for(_LONGEST_STRAGGLE if working else _STALL_SECONDS):
                break

    def _stragglers(self) -> list[int]:
        """The ranks that have yet to get through the pass in which a peer failed."""
        ranks = self._timeline.ranks.values()
        failed_in = min((len(process.passes) for process in ranks if process.failure), default=0)
        if not any(process.failure or process.passes for process in ranks):
            return []
        return [
            process.pid
            for process in ranks
            if not process.failure and sum(step.ended for step in process.passes) < max(failed_in, 1)
        ]

    def _quiet_for(self, seconds: float) -> bool:
        return time.monotonic() - self._timeline.last_news > seconds

    def _show(self) -> None:
        self._progress.detail(self._timeline.doing())
