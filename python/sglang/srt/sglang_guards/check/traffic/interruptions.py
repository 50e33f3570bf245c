"""Aborts and retracts requests on their way from a prefill server to a decode server."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ...launch import slow_rooms
from ...launch.server.plan import Plan
from ..analysis.timeline import Timeline
from .driver import Watcher, watched
from .pair_client import Halves, PairClient
from .rounds import Prompt, tokens
from .transport import RequestFailed, in_background

INTERRUPTED, RECOMPUTED = "interrupted", "recomputed"
_SECONDS_TO_ACT = 1.5  # A server may put its answer off until the transfer has ended.
_ENDLESS = 200


@dataclass
class Interruptions:
    client: PairClient
    watcher: Watcher
    prefill: Plan
    decode: Plan
    decoding: Timeline

    def during_transfers(self) -> int:
        """An abort on either side, and a retraction. Returns how many requests were sent."""
        for disturb in (
            lambda halves: halves.decode.end(),
            lambda halves: halves.prefill.end(),
            lambda halves: self.client.retract(),
        ):
            halves = self._interrupt(disturb)
        # Only an abort may end a request.
        self._require_answer(halves, "during whose transfer the decode server retracted")
        self._require_answer(self.client.begin(self._prompt), "after those")
        return 4

    def recompute(self) -> int:
        # The same rank twice, as a balancer that goes round may happen to pick it once.
        turns = 2 if self.prefill.layout.dp_ranks > 1 else 1
        for _ in range(turns):
            self._recompute()
        return turns

    @property
    def _prompt(self) -> Prompt:
        """On each server's last DP rank, which no balancer prefers."""
        return Prompt(tokens(9, text=9), -1, new_tokens=2, logprobs=False)

    def _interrupt(self, disturb: Callable[[Halves], None]) -> Halves:
        halves = self.client.begin(self._prompt, is_slow=True)
        self._until(halves, lambda: (halves.room, "delayed") in self.decoding.handovers)
        disturbed, latest = in_background(partial(disturb, halves)), time.monotonic() + _SECONDS_TO_ACT
        self.watcher.until(lambda: time.monotonic() > latest)
        slow_rooms.release_file(self.decode.setup.trace_dir, halves.room).touch()
        watched(self.watcher, disturbed.result)
        self.watcher.until(in_background(partial(self.client.finish, halves)).done)  # It may well fail.
        return halves

    def _recompute(self) -> None:
        halves = self.client.begin(replace(self._prompt, new_tokens=_ENDLESS))
        self._until_it_decodes(halves, since=0)
        retracted = time.time()
        watched(self.watcher, self.client.retract)
        self._until_it_decodes(halves, retracted)
        if halves.decode.answer.done():
            self._require_answer(halves, "that was retracted")
        watched(self.watcher, halves.decode.end)

    def _until_it_decodes(self, halves: Halves, since: float) -> None:
        def busy_steps() -> int:
            return sum(step.ended and not step.is_idle for step in self.decoding.passes)

        taken = (halves.room, "taken")
        self._until(
            halves, lambda: any(each.moment > since for each in self.decoding.handovers.get(taken, ()))
        )
        before = busy_steps()
        self._until(halves, lambda: busy_steps() > before)

    def _until(self, halves: Halves, done: Callable[[], bool]) -> None:
        """Or until the request has ended."""
        self.watcher.until(
            lambda: (
                done()
                or halves.decode.answer.done()
                or (halves.prefill.answer.done() and halves.prefill.gave_up())
            )
        )

    def _require_answer(self, halves: Halves, which: str) -> None:
        ending = watched(self.watcher, partial(self.client.finish, halves)).ending
        if ending.startswith("abort"):
            raise RequestFailed(f"a request {which} ended with {ending}", 200)
