"""Reports a scheduler's arrival and each of its forward passes."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from . import events, hooking

SCHEDULER = "sglang.srt.managers.scheduler"
MODEL_RUNNER = "sglang.srt.model_executor.model_runner"
FORWARD_BATCH = "sglang.srt.model_executor.forward_batch_info"
EMBEDDING = "sglang.srt.layers.vocab_parallel_embedding", "VocabParallelEmbedding.forward"
GRAPH_RUNNERS = "sglang.srt.model_executor.runner"
PREFILL_GRAPH_RUNNER = f"{GRAPH_RUNNERS}.prefill_cuda_graph_runner"
DECODE_GRAPH_RUNNER = f"{GRAPH_RUNNERS}.decode_cuda_graph_runner"
# Which of "start", "batch" and "pass" this scheduler is in.
under_way: list[str] = []
# Whether the check holds the graphs back.
is_kept_eager: Callable[[], bool] = bool


def install() -> None:
    hooking.hook(
        SCHEDULER,
        _watch_arrival,
        "run_scheduler_process",
        "Scheduler.run_batch",
        "Scheduler.event_loop_overlap",
    )
    hooking.hook(MODEL_RUNNER, _watch_steps, "ModelRunner.forward")
    hooking.hook(FORWARD_BATCH, _watch_padding, "ForwardBatch.prepare_mlp_sync_batch")


def for_decode_graph_runners(change: Callable[[Any], None]) -> None:
    """Calls `change` on the class, and on each subclass as it is defined: a draft model has its own."""

    def change_all(module: Any) -> None:
        base = module.DecodeCudaGraphRunner
        earlier = vars(base).get("__init_subclass__")

        def on_subclass(subclass: Any) -> None:
            if earlier:
                earlier.__func__(subclass)
            change(subclass)

        change(base)
        base.__init_subclass__ = classmethod(on_subclass)

    hooking.hook(DECODE_GRAPH_RUNNER, change_all, "DecodeCudaGraphRunner.can_run_graph")


def _watch_arrival(module: Any) -> None:
    run = module.run_scheduler_process

    @functools.wraps(run)
    def watched(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(run).bind(*args, **kwargs).arguments
        events.emit(events.Rank(given["tp_rank"], given["pp_rank"], given["dp_rank"] or 0))
        return run(*args, **kwargs)

    module.run_scheduler_process = watched
    module.Scheduler.__init__ = _stage("start", module.Scheduler.__init__)
    module.Scheduler.event_loop_overlap = _feature(
        "the overlap scheduler", module.Scheduler.event_loop_overlap
    )
    module.Scheduler.run_batch = _stage("batch", module.Scheduler.run_batch, events.BatchEnd)


def _stage(name: str, method: Callable[..., Any], end: type[events.Event] | None = None) -> Any:
    @functools.wraps(method)
    def watched(*args: Any, **kwargs: Any) -> Any:
        under_way.append(name)
        try:
            result = method(*args, **kwargs)
        finally:
            under_way.pop()
        if end:
            events.emit(end())
        return result

    return watched


def _feature(name: str, method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    def watched(*args: Any, **kwargs: Any) -> Any:
        events.emit(events.Feature(name))
        return method(*args, **kwargs)

    return watched


def _watch_steps(module: Any) -> None:
    forward = _stage("pass", module.ModelRunner.forward, events.StepEnd)

    @functools.wraps(forward)
    def watched(runner: Any, forward_batch: Any, *args: Any, **kwargs: Any) -> Any:
        peers = list(forward_batch.original_global_num_tokens_cpu or ())
        prefill = bool(forward_batch.is_extend_in_batch)
        mode, is_draft = forward_batch.forward_mode.name, bool(runner.is_draft_worker)
        events.emit(events.Step(mode, _rows(forward_batch), peers, prefill, is_draft, is_kept_eager()))
        return forward(runner, forward_batch, *args, **kwargs)

    module.ModelRunner.forward = watched


def _watch_padding(module: Any) -> None:
    pad = module.ForwardBatch.prepare_mlp_sync_batch

    @functools.wraps(pad)
    def watched(batch: Any, *args: Any, **kwargs: Any) -> Any:
        result = pad(batch, *args, **kwargs)
        halves = [_rows(half) for half in batch.tbo_children or ()]
        events.emit(events.Padded(batch.forward_mode.name, _rows(batch), halves))
        return result

    module.ForwardBatch.prepare_mlp_sync_batch = watched


def real_tokens(batch: Any) -> int:
    """Of a batch that has not been padded yet."""
    return 0 if batch.forward_mode.is_idle() else _rows(batch)


def _rows(batch: Any) -> int:
    return 0 if batch.input_ids is None else len(batch.input_ids)
