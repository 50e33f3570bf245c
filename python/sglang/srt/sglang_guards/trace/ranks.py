"""Reports a scheduler's arrival and each of its forward passes."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

from ..inventory import hooked
from . import events, hooking

# Which of "start", "batch" and "pass" this scheduler is in.
under_way: list[str] = []
_resting = threading.Event()
_is_recast = has_ended_a_step = is_idle = False
# Whether the check holds the graphs back.
is_kept_eager: Callable[[], bool] = bool


def install() -> None:
    hooking.wrap(hooked.RUN_SCHEDULER, _arrive)
    hooking.wrap(hooked.SCHEDULER_START, functools.partial(_stage, "start", None))
    hooking.wrap(hooked.OVERLAP_LOOP, _loop_with_overlap)
    hooking.wrap(hooked.RUN_BATCH, _batch)
    hooking.wrap(hooked.ON_IDLE, _rest)
    hooking.wrap(hooked.FORWARD, _step)
    hooking.wrap(hooked.PAD_BATCH, _pad)


def _arrive(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(run).bind(*args, **kwargs).arguments
    events.emit(events.Rank(given["tp_rank"], given["pp_rank"], given["dp_rank"] or 0))
    return run(*args, **kwargs)


def _stage(
    name: str, end: type[events.Event] | None, method: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    _resting.clear()
    under_way.append(name)
    try:
        result = method(*args, **kwargs)
    finally:
        under_way.pop()
    if end:
        events.emit(end())
    return result


def _batch(run: Callable[..., Any], scheduler: Any, schedule_batch: Any, *args: Any, **kwargs: Any) -> Any:
    global _is_recast, is_idle
    is_idle = schedule_batch.forward_mode.is_idle()
    _is_recast = (
        schedule_batch.forward_mode.name == "EXTEND"
        and bool(schedule_batch.reqs)
        and schedule_batch.decoding_reqs == schedule_batch.reqs
    )
    return _stage("batch", events.BatchEnd, run, scheduler, schedule_batch, *args, **kwargs)


def _rest(on_idle: Callable[..., Any], scheduler: Any, *args: Any, **kwargs: Any) -> Any:
    # Only once SGLang's own idle checks, such as that for leaked memory, have passed.
    result = on_idle(scheduler, *args, **kwargs)
    if not _resting.is_set() and getattr(scheduler, "is_fully_idle", bool)():
        _resting.set()
        events.emit(events.Resting())
    return result


def _loop_with_overlap(loop: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    events.emit(events.Feature("the overlap scheduler"))
    return loop(*args, **kwargs)


def _step(
    forward: Callable[..., Any], model_runner: Any, forward_batch: Any, *args: Any, **kwargs: Any
) -> Any:
    peers = list(forward_batch.original_global_num_tokens_cpu or ())
    prefill = bool(forward_batch.is_extend_in_batch)
    mode, is_draft = forward_batch.forward_mode.name, bool(model_runner.is_draft_worker)
    events.emit(
        events.Step(mode, _rows(forward_batch), peers, prefill, is_draft, is_kept_eager(), _is_recast)
    )
    result = _stage("pass", events.StepEnd, forward, model_runner, forward_batch, *args, **kwargs)
    global has_ended_a_step
    has_ended_a_step = True
    return result


def _pad(pad: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
    result = pad(batch, *args, **kwargs)
    halves = [_rows(half) for half in batch.tbo_children or ()]
    events.emit(events.Padded(batch.forward_mode.name, _rows(batch), halves))
    return result


def real_tokens(batch: Any) -> int:
    """Of a batch that has not been padded yet."""
    return 0 if batch.forward_mode.is_idle() else _rows(batch)


def _rows(batch: Any) -> int:
    return 0 if batch.input_ids is None else len(batch.input_ids)
