"""Marks a step's pad rows where its tokens are embedded, and looks for marks where its logits are made."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from ...inventory import hooked
from ...trace import events, frames, hooking, ranks
from ..tensors import storage
from . import marks
from .marks import Rows

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.


def install() -> None:
    hooking.wrap(hooked.FORWARD, _step)
    hooking.wrap(hooked.PAD_BATCH, _pad)
    hooking.wrap(hooked.EMBEDDING, _embed)
    hooking.wrap(hooked.ATTENTION_BACKEND, _attend)
    hooking.wrap(hooked.EXPERTS, _run_experts)
    hooking.wrap(hooked.LOGITS, _make_logits)


def _step(forward: Callable[..., Any], model_runner: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
    # What a draft gets wrong, its target refuses.
    if not model_runner.is_draft_worker and batch.input_ids is not None:
        tokens = ranks.real_tokens(batch)
        sampled = tokens if batch.forward_mode.is_target_verify() else min(tokens, batch.batch_size)
        marks.step = marks.Step(tokens, sampled, first_live_slot=model_runner.page_size)
    try:
        return forward(model_runner, batch, *args, **kwargs)
    finally:
        marks.step = None


def _pad(pad: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
    result = pad(batch, *args, **kwargs)
    if step := marks.step:
        step.rows, padded = len(batch.input_ids), list(batch.global_num_tokens_cpu)
        real = batch.original_global_num_tokens_cpu or padded
        starts = itertools.accumulate(padded, initial=0)
        step.peers = [range(start, start + rows) for start, rows in zip(starts, real, strict=False) if rows]
        step.gathered_rows = sum(padded) if len(padded) > 1 else 0
    return result


def _embed(embed: Callable[..., Any], layer: Any, tokens: Any, *args: Any, **kwargs: Any) -> Any:
    result = embed(layer, tokens, *args, **kwargs)
    if getattr(tokens, "ndim", 0) != 1 or not hasattr(result, "stride"):
        return result
    rows = Rows(result)

    def rule(where: str) -> None:
        # Later lookups are by other ids, and one of another length is of other rows.
        if (step := marks.step) and not step.is_embedded and step.rows in (0, rows.count):
            step.is_embedded = True
            rows.write([(step.tokens, rows.count, marks.PAD)])
            if 0 < step.tokens < rows.count:
                events.emit_once(events.PadRowsMarked(), key="")

    marks.follow(rule)
    return result


def _attend(attend: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A kernel could not tell such a tensor from an output of its own."""
    output = attend(*args, **kwargs)
    is_idle = marks.step and not marks.step.tokens
    if is_idle and isinstance(output, torch.Tensor) and storage.contents(output) is storage.Contents.BLANK:
        mark = marks.Mark("an idle rank's attention", frames.definition(attend))
        Rows(storage.mark(output, storage.Contents.MADE_UP)).write([(0, len(output), mark)])
    return output


def _run_experts(run: Callable[..., Any], layer: Any, hidden_states: Any, *args: Any, **kwargs: Any) -> Any:
    """Their kernels sort the rows by expert, which is not computed, so the marks go around them."""
    if not isinstance(hidden_states, torch.Tensor):
        return run(layer, hidden_states, *args, **kwargs)
    rows, spans = Rows(hidden_states), list[marks.Span]()

    def enter(where: str) -> None:
        spans[:] = rows.read()
        if step := marks.step:
            step.in_experts = True
            for first, end, mark in spans if rows.count == step.gathered_rows else ():
                if any(first < real.stop and real.start < end for real in step.peers):
                    marks.report(f"the experts get {mark} in place of real ones", mark.where or where, True)

    marks.follow(enter)
    result = run(layer, hidden_states, *args, **kwargs)
    outputs = [Rows(result)] if isinstance(result, torch.Tensor) and len(result) == rows.count else []

    def leave(where: str) -> None:
        for output in outputs:
            output.write(spans)
        if step := marks.step:
            step.in_experts = False
            if spans and not outputs:
                marks.lose("the experts")

    marks.follow(leave)
    return result


def _make_logits(
    make: Callable[..., Any], processor: Any, hidden_states: Any, *args: Any, **kwargs: Any
) -> Any:
    rows = Rows(hidden_states)

    def rule(where: str) -> None:
        for first, _, mark in rows.read():
            if marks.step and first < marks.step.sampled_rows:
                marks.report(
                    f"a real request's logits are made from {mark}", mark.where or where, is_fault=True
                )

    marks.follow(rule)
    return make(processor, hidden_states, *args, **kwargs)
