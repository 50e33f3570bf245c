"""Lets requests reach a rank in the very step that the check has chosen, so that a run can be repeated."""

import json
from collections.abc import Callable
from typing import Any

from ...inventory import hooked
from ...trace import events, hooking
from ..step_override import HELD, ORDERS, RETRACT_ALL, Orders, StepOverride

# Steps are counted from the first batch. A scheduler may take some turns to start one, or start none.
_MOST_TURNS_TO_A_BATCH = 10


class _Gate:
    def __init__(self) -> None:
        self.override = StepOverride.NONE
        self.holds_at_the_door = True
        self._held: dict[str, Any] = {}
        self._orders = Orders(override=0, arrivals={}, aborts={}, lengths=[])
        self._steps = self._turns_to_wait = 0

    @property
    def lengths(self) -> list[int]:
        return self._orders["lengths"]

    def note_batch(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._turns_to_wait = 0
        return run(*args, **kwargs)

    def admit(
        self, process: Callable[..., Any], scheduler: Any, inputs: list[Any], *args: Any, **kwargs: Any
    ) -> Any:
        from sglang.srt.managers.io_struct import AbortReq

        self._turns_to_wait = max(0, self._turns_to_wait - 1)
        self._steps += not self._turns_to_wait
        passed = []
        for message in (part for each in inputs or () for part in _parts(each)):
            is_timed = str(getattr(message, "rid", "")).startswith(HELD) and hasattr(
                message, "sampling_params"
            )
            if is_timed and self.holds_at_the_door:
                self._held[message.rid] = message
                events.emit(events.Held(message.rid))
            elif orders := _orders_in(message):
                self._orders, self._steps, self.override = orders, 0, StepOverride(orders["override"])
                self._turns_to_wait = _MOST_TURNS_TO_A_BATCH * (0 in orders["arrivals"].values())
            elif isinstance(message, AbortReq) and message.rid in self._held:
                passed += [self._held.pop(message.rid), message]  # SGLang may not send it again.
            else:
                passed.append(message)
        for name, step in self._orders["arrivals"].items():
            if step <= self._steps and name in self._held:
                passed.append(self._held.pop(name))
        passed += [AbortReq(rid=name) for name, step in self._orders["aborts"].items() if step == self._steps]
        return process(scheduler, passed, *args, **kwargs)

    def admit_transferred(self, start: Callable[..., Any], scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        """A transfer takes its own time, so a decode server holds its queue once the caches are there."""
        waiting = (each.rid for each in scheduler.waiting_queue)
        held = [name for name in waiting if name.startswith(HELD) and name not in self._orders["arrivals"]]
        for name in held:
            events.emit_once(events.Held(name), key=name)
        return None if held else start(scheduler, *args, **kwargs)


def _parts(message: Any) -> list[Any]:
    """The requests of one call may come as one message."""
    requests = getattr(message, "batch", None)
    return requests if requests and str(requests[0].rid).startswith(HELD) else [message]


def _orders_in(message: Any) -> Orders | None:
    arguments = getattr(message, "server_args", None)
    name = next(iter(arguments), "") if isinstance(arguments, dict) else ""
    return json.loads(name.removeprefix(ORDERS)) if name.startswith(ORDERS) else None


def _send_orders(
    abort: Callable[..., Any], tokenizer_manager: Any, rid: str = "", *args: Any, **kwargs: Any
) -> Any:
    """As a request of the kind that SGLang gives all ranks at once, which an abort is not."""
    from sglang.srt.managers.io_struct import (
        ContinueGenerationReqInput,
        PauseGenerationReqInput,
        SetInternalStateReq,
    )

    if rid == RETRACT_ALL:
        tokenizer_manager._dispatch_to_scheduler(PauseGenerationReqInput(mode="retract"))
        return tokenizer_manager._dispatch_to_scheduler(ContinueGenerationReqInput())
    if not rid.startswith(ORDERS):
        return abort(tokenizer_manager, rid, *args, **kwargs)
    return tokenizer_manager._dispatch_to_scheduler(SetInternalStateReq(server_args={rid: 0}))


gate = _Gate()


def install(after_transfer: bool) -> None:
    if after_transfer:
        gate.holds_at_the_door = False
        hooking.wrap(hooked.START_DECODING, gate.admit_transferred)
    hooking.wrap(hooked.TAKE_REQUESTS, gate.admit)
    hooking.wrap(hooked.RUN_BATCH, gate.note_batch)
    hooking.wrap(hooked.ABORT_REQUEST, _send_orders)
