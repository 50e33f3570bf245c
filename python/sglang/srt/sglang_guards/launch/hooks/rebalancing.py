"""Brings EPLB's next rebalance forward when the check says so, and reports that experts were moved."""

from collections.abc import Callable, Iterator
from typing import Any

from ...inventory import hooked
from ...trace import events, hooking
from ..step_override import StepOverride
from .arrivals import gate

REBALANCING = "EPLB's rebalancing"


class _Rebalances:
    def __init__(self) -> None:
        self._begun = self._ended = 0

    def count(self, rebalance: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[None]:
        self._begun += 1
        try:
            yield from rebalance(*args, **kwargs)
        finally:
            self._ended += 1

    def end_pass(self, tick: Callable[..., Any], eplb_manager: Any, *args: Any, **kwargs: Any) -> None:
        """SGLang's own counter runs out, so a rank that does not count this pass is left behind."""
        # One that is under way moves some layers after each pass.
        hurries = StepOverride.REBALANCE in gate.override and self._begun == self._ended
        begun = self._begun
        for _ in range(1 + hurries * eplb_manager._rebalance_num_iterations):
            tick(eplb_manager, *args, **kwargs)
            if self._begun > begun:
                break


def install() -> None:
    rebalances = _Rebalances()
    hooking.wrap(hooked.REBALANCE, rebalances.count)
    hooking.wrap(hooked.COUNT_PASS, rebalances.end_pass)
    hooking.wrap(hooked.MOVE_EXPERTS, _report)


def _report(move: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = move(*args, **kwargs)
    events.emit_once(events.Feature(REBALANCING), key=REBALANCING)
    return result
