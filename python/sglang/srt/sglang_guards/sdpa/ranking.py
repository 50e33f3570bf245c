"""Puts kernels in order of speed, from races in which they take turns on real calls."""

from __future__ import annotations

import statistics

LAPS = 5
HEAD_START = 0.97  # The stand-in's, so that noise alone does not change a result's last bits.
_FIRST_REMATCH = 1024  # In calls. Each later one waits four times as long.


class Ranking:
    """For calls of one series and about one size. A time is in seconds for each unit of work."""

    def __init__(self, stand_in: str) -> None:
        self.winner, self.best_time = stand_in, 0.0
        self._stand_in = stand_in
        self._times: dict[str, list[float]] = {}
        self._turns: list[str] = []
        self._calls, self._rematch_at = 0, _FIRST_REMATCH

    def enter(self, rivals: list[str], calls: int) -> bool:
        """Starts a race, and says so, if a kernel is new or the last race is long past.

        All run again, as times from other calls would not compare.
        """
        kernels = dict.fromkeys([self._stand_in, *self._times, *rivals])
        self._calls += calls
        if self._calls >= self._rematch_at:
            self._rematch_at *= 4
        elif len(kernels) == len(self._times):
            return False
        self._times = {kernel: [] for kernel in kernels}
        self._turns = list(kernels) * LAPS
        return True

    def start_over(self) -> None:
        """For when the winner can no longer run."""
        self.winner, self._times, self._turns = self._stand_in, {}, []

    def take_turn(self) -> str | None:
        """The kernel that is to be timed next, if a race is on."""
        return self._turns.pop() if self._turns else None

    def record(self, kernel: str, time: float) -> None:
        if kernel not in self._times:
            return  # It was timed before the ranking started over.
        self._times[kernel].append(time)
        if all(len(times) >= LAPS for times in self._times.values()):
            # A kernel's first launch takes far longer than the rest, which a mean would not forgive.
            usual = {name: statistics.median(times) for name, times in self._times.items()}
            self.best_time = min(usual.values())
            usual[self._stand_in] *= HEAD_START
            self.winner = min(usual, key=usual.__getitem__)
