"""Runs a call on the kernel that has been timed fastest for its like, on the GPU at hand."""

from __future__ import annotations

import functools
from collections.abc import Hashable

import torch
from torch import Tensor

from . import kernels, log, rivals
from .kernels import Inputs, Kernel
from .ranking import Ranking
from .rivals import FLASH3, OWN_PLAN, SHARED_PLAN, TORCHS_PLAN, Rival, Stage

# The seconds of GPU time that calls must have taken to earn each rival.
EARNS_FLASH3, EARNS_SHARED_PLAN, EARNS_OWN_PLAN = 0.002, 0.02, 0.25
MOST_SHAPES, _MOST_PREPARED = 1024, 64
_FEWEST_CALLS, _MOST_CALLS = 8, 61  # Between reviews. A prime does not keep meeting the same layer.


class _Lane:
    """Calls that share a ranking."""

    def __init__(self, stand_in: str) -> None:
        self.ranking = Ranking(stand_in)
        self.calls, self.review_after, self.pause = 0, 1, _FEWEST_CALLS
        self.has_newcomer = False


class Fastest:
    """The kernel for one series of calls.

    Most calls go straight to the last winner for their size. Now and then one is followed by a review, which
    counts the time spent, brings a rival one step on, or starts a race.
    """

    def __init__(self, index: int, stand_in: Kernel, share_plans: bool) -> None:
        self._card, self._share_plans = rivals.card(index), share_plans
        self._stand_in, self._stand_ins_name = stand_in, stand_in.__name__
        # One for each doubling of the work, and one for each shape that has a plan of its own.
        self._lanes: dict[Hashable, _Lane] = {}
        self._prepared: dict[Hashable, tuple[Rival, Kernel]] = {}
        self._seconds = 0.0
        self._seconds_by_shape: dict[Hashable, float] = {}

    def __call__(self, x: Inputs) -> Tensor:
        shape = x.query.shape, x.key.shape
        work = shape[0][0] * shape[0][2] * shape[1][2]
        if not (lane := self._lanes.get(shape) or self._lanes.get(work.bit_length())):
            lane = self._lanes[work.bit_length()] = _Lane(self._stand_ins_name)
        lane.calls += 1
        # During a capture nothing may be timed or loaded.
        if lane.calls < lane.review_after or torch.cuda.is_current_stream_capturing():
            return self._run(lane.ranking.winner, x)
        with self._card.lock:
            observer, ranking = self._card.observer, lane.ranking
            if name := ranking.take_turn():
                kernel = functools.partial(self._run, name)
                return observer.time(kernel, x, lambda seconds: ranking.record(name, seconds / work))
            may_load = lane.has_newcomer and observer.is_quiet()
            output = self._run(ranking.winner, x)  # First, so that the GPU works during the review.
            if may_load or not lane.has_newcomer:
                self._review(lane, x, work, output if may_load else None)
            return output

    def _review(self, lane: _Lane, x: Inputs, work: int, to_match: Tensor | None) -> None:
        """With a result to match, it may load or try a rival."""
        self._card.observer.collect()
        calls, lane.calls, ranking = lane.calls, 0, lane.ranking
        if ranking.winner != self._stand_ins_name:
            log.runs_on(ranking.winner, "it was timed fastest on such calls")
        # This call stands for all since the last review.
        found = self._rivals(x, *self._spend(x, calls * work * ranking.best_time))
        newcomer = next((rival for rival in found if rival.can_advance), None)
        if newcomer and to_match is not None:
            newcomer.advance(x, to_match, self._card.observer)
        lane.has_newcomer = newcomer is not None and to_match is None

        if any(rival.name == ranking.winner and rival.stage is Stage.DROPPED for rival in found):
            ranking.start_over()
        trusted = [rival.name for rival in found if rival.stage is Stage.TRUSTED]
        shape = x.query.shape, x.key.shape
        if shape not in self._lanes and (OWN_PLAN in trusted or TORCHS_PLAN in trusted):
            own = self._lanes[shape] = _Lane(self._stand_ins_name)
            own.ranking.winner = ranking.winner
        elif ranking.enter(trusted, calls) or lane.has_newcomer:
            lane.review_after, lane.pause = 1, _FEWEST_CALLS
        else:
            lane.review_after = _MOST_CALLS if to_match is not None else lane.pause
            lane.pause = min(2 * lane.pause, _MOST_CALLS)

    def _spend(self, x: Inputs, seconds: float) -> tuple[float, float]:
        """The totals of the series, and of this shape. The shape longest unseen is forgotten."""
        shape, by_shape = (x.query.shape, x.key.shape), self._seconds_by_shape
        self._seconds += seconds
        by_shape[shape] = by_shape.pop(shape, 0.0) + seconds
        if len(by_shape) > MOST_SHAPES:
            del by_shape[next(iter(by_shape))]
        return self._seconds, by_shape[shape]

    def _rivals(self, x: Inputs, by_series: float, by_shape: float) -> list[Rival]:
        """Those that the call has earned."""
        earned = [FLASH3] if by_series >= EARNS_FLASH3 and self._stand_in is kernels.flash else []
        earned += [SHARED_PLAN] if by_series >= EARNS_SHARED_PLAN and self._share_plans else []
        earned += [OWN_PLAN] if by_shape >= EARNS_OWN_PLAN else []
        found = [self._card.find(name, x, begin=True) for name in earned]
        # The last resort, since a call has to wait while torch builds it.
        if OWN_PLAN in earned and all(rival.stage is Stage.DROPPED for rival in found):
            found.append(self._card.find(TORCHS_PLAN, x, begin=True))
        return found

    def _run(self, name: str, x: Inputs) -> Tensor:
        # A graph could not keep a shared plan's lengths alive.
        is_barred = name == SHARED_PLAN and torch.cuda.is_current_stream_capturing()
        if name != self._stand_ins_name and not is_barred and (prepared := self._prepare(name, x)):
            rival, kernel = prepared
            try:
                return kernel(x)
            except Exception as error:  # If the call itself is at fault, the stand-in will say so.
                rival.drop(error)
        return kernels.laid_out_as_by_cudnn(x.query, self._stand_in(x))

    def _prepare(self, name: str, x: Inputs) -> tuple[Rival, Kernel] | None:
        """None if this call needs another plan than the one that won, and that is not ready."""
        key = name, x.layouts
        if key not in self._prepared:
            if len(self._prepared) >= _MOST_PREPARED:
                self._prepared.clear()
            if (rival := self._card.find(name, x, begin=False)).stage is Stage.TRUSTED:
                self._prepared[key] = rival, rival.prepare(x)
        prepared = self._prepared.get(key)
        return prepared if prepared and prepared[0].stage is Stage.TRUSTED else None
