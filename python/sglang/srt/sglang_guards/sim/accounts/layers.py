"""Opens a ledger for each batch, and learns from SGLang's layers how their weights are cut."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ...inventory import hooked
from ...trace import events, frames, hooking, ranks
from ...trace.ledger import LM_HEAD, Entry
from ..tensors import storage
from . import book, through_collectives, through_kernels, through_torch
from .book import View

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
# Most batches repeat an earlier one, and are then told by its number alone.
_numbers: dict[tuple[Entry, ...], int] = {}


def install() -> None:
    through_torch.install()
    through_kernels.install()
    hooking.wrap(hooked.RUN_BATCH, _batch)
    hooking.wrap(hooked.FORWARD, _pass)
    hooking.wrap(hooked.PAD_BATCH, _pad)
    hooking.wrap(hooked.EMBEDDING, _embed)
    hooking.wrap(hooked.ROW_PARALLEL, _row_parallel)
    hooking.wrap(hooked.COLUMN_PARALLEL, _column_parallel)
    hooking.wrap(hooked.REPLICATED, _replicated)
    hooking.wrap(hooked.EXPERTS, _experts, in_subclasses=True)
    hooking.wrap(hooked.LOGITS, _logits)
    hooking.wrap(hooked.LM_HEAD, _lm_head)
    hooking.wrap(hooked.MULTIMEM_GATHER, _gather_columns)
    hooking.wrap(hooked.GROUP_ALL_GATHER, _all_gather)


def _batch(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    book.book = opened = book.Book()
    try:
        result = run(*args, **kwargs)
    finally:
        book.book = None
    is_new = (entries := tuple(opened.entries)) not in _numbers
    events.emit(events.Ledger(_numbers.setdefault(entries, len(_numbers)), opened.entries if is_new else []))
    return result


@functools.cache
def _names(model: torch.nn.Module, is_draft: bool) -> dict[int, str]:
    return {
        id(module): LM_HEAD if hasattr(module, "_compute_lm_head") else "draft." * is_draft + name
        for name, module in model.named_modules()
    }


def _pass(forward: Callable[..., Any], model_runner: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
    if not (opened := book.book):
        return forward(model_runner, batch, *args, **kwargs)
    names = _names(model_runner.model, bool(model_runner.is_draft_worker))
    opened.current = book.Pass(ranks.real_tokens(batch), names)
    for view in _handed_on(kwargs.get("pp_proxy_tensors")):
        # Otherwise it may be this rank's share of the rows.
        if view.rows >= (tokens := opened.current.tokens) > 1:
            view.write(book.enter("tokens", view.rows, numbers=[tokens]))
    try:
        result = forward(model_runner, batch, *args, **kwargs)
        if handed_on := _handed_on(getattr(result, "logits_output", None)):
            book.row_by_row("handed on", handed_on, [], "the next pipeline stage")
        return result
    finally:
        opened.current = None


def _handed_on(proxy: Any) -> list[View]:
    """The activations that go from one pipeline stage to the next."""
    tensors = storage.on_device(getattr(proxy, "tensors", {}).values())
    return [View(each) for each in tensors if each.is_floating_point() and each.dim() > 1]


def _pad(pad: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
    result = pad(batch, *args, **kwargs)
    if book.book and book.book.current:
        book.book.current.rows = len(batch.input_ids)
    return result


class _Layer:
    """One call of a layer. What it does inside is not followed, up to the sum of its result."""

    def __init__(self, layer: Any, rows: int, read: Callable[[], int], term: Sequence[int] = ()) -> None:
        """`term` says which of how many terms its result is. Without one, each rank has a part of its own."""
        self._layer, self._rows, self._read, self._term = id(layer), rows, read, term
        is_linear = any(kind.__name__ == "ReplicatedLinear" for kind in type(layer).__mro__) and _has_no_bias(
            layer
        )
        self._unsplit = "product" if is_linear else "whole"
        self._where, self._is_muting, self._has_talked = frames.where(outside="srt/layers/moe/"), True, False

    def run(self, call: Callable[[], Any]) -> Any:
        book.muted += 1
        through_collectives.on_call.append(self._talk)
        try:
            result = call()
        finally:
            through_collectives.on_call.pop()
            book.muted -= self._is_muting
        output = result[0] if isinstance(result, tuple) else result
        if self._is_muting:
            self._enter(output if isinstance(output, torch.Tensor) else None)
        return result

    def _talk(self, summed: torch.Tensor | None) -> None:
        if self._is_muting and book.muted == 1 and self._term[1:] != (1,):
            if summed is not None and not self._has_talked:
                self._is_muting, book.muted = False, 0
                self._enter(summed)
            self._has_talked = True

    def _enter(self, result: torch.Tensor | None) -> None:
        output = None if result is None else View(result)
        is_plain = not self._has_talked and output is not None and output.rows == self._rows

        def rule() -> None:
            assert book.book and book.book.current
            name = book.book.current.names.get(self._layer, "a layer")
            kind: Any = "part" if not self._term else self._unsplit if self._term[1] == 1 else "term"
            entry = book.enter(kind, self._rows, [self._read()], self._term, name, self._where)
            if output:
                output.write(entry if is_plain else None, in_place=bool(output.pieces()))

        book.follow(rule)


def _has_no_bias(replicated_linear: Any) -> bool:
    return replicated_linear.bias is None


def _as_a_whole(layer: Any, given: Any, term: Sequence[int], call: Callable[[], Any]) -> Any:
    if not book.is_open():
        return _muted(call)
    # A norm may have quantised it already, and hands on the values with their scales.
    first = given[0] if isinstance(given, tuple) else given
    if not isinstance(first, torch.Tensor) or not first.dim():
        return call()
    view = View(first)
    return _Layer(layer, view.rows, lambda: view.read(True), term).run(call)


def _muted(call: Callable[[], Any]) -> Any:
    """A layer inside another, such as a shared expert, makes no sum of the outer one's."""
    book.muted += 1
    try:
        return call()
    finally:
        book.muted -= 1


def _share(linear: Any) -> tuple[int, int]:
    if hasattr(linear, "tp_rank"):
        return linear.tp_rank, linear.tp_size
    return (linear.tp_group.rank_in_group, linear.tp_group.world_size) if linear.tp_group else (0, 1)


def _first(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return next(iter((*args, *kwargs.values())), None)


def _row_parallel(forward: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
    return _as_a_whole(layer, _first(args, kwargs), _share(layer), lambda: forward(layer, *args, **kwargs))


def _column_parallel(forward: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
    term = (0, 1) if _share(layer)[1] == 1 else ()
    return _as_a_whole(layer, _first(args, kwargs), term, lambda: forward(layer, *args, **kwargs))


def _replicated(forward: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
    return _as_a_whole(layer, _first(args, kwargs), (0, 1), lambda: forward(layer, *args, **kwargs))


def _experts(run: Callable[..., Any], fused_moe: Any, *args: Any, **kwargs: Any) -> Any:
    """An all-to-all brings every expert's result home. Otherwise a rank has only its own experts'."""
    term = fused_moe.moe_tp_rank, fused_moe.moe_tp_size
    if type(fused_moe.dispatcher).__name__ == "StandardDispatcher":
        term = fused_moe.moe_ep_rank * term[1] + term[0], fused_moe.moe_ep_size * term[1]
    return _as_a_whole(fused_moe, _first(args, kwargs), term, lambda: run(fused_moe, *args, **kwargs))


def _embed(embed: Callable[..., Any], embedding: Any, tokens: Any, *args: Any, **kwargs: Any) -> Any:
    call = functools.partial(embed, embedding, tokens, *args, **kwargs)
    if not book.is_open() or getattr(tokens, "ndim", 0) != 1:
        return _muted(call)
    rows = len(tokens)

    def read() -> int:
        # Later lookups are by other ids, and one of another length is of other rows.
        current = book.book and book.book.current
        if not current or current.is_embedded or current.rows not in (0, rows):
            return book.enter("unknown", rows)
        current.is_embedded = True
        return book.enter("tokens", rows, numbers=[min(current.tokens, rows)])

    shard_indices = embedding.shard_indices
    term = (
        shard_indices.padded_org_vocab_start_index // shard_indices.num_org_elements_padded,
        embedding.tp_size,
    )
    return _Layer(embedding, rows, read, term).run(call)


def _logits(
    make: Callable[..., Any], logits_processor: Any, hidden_states: Any, *args: Any, **kwargs: Any
) -> Any:
    """The logits may be made on other ranks, and must come back to the rows that asked for them."""
    if not book.is_open():
        return make(logits_processor, hidden_states, *args, **kwargs)
    step = args[1] if args[1:] else kwargs["logits_metadata"]
    asked, kept = View(hidden_states), torch.empty(len(hidden_states), 1, device=hidden_states.device)
    book.row_by_row("own", [asked], [View(kept)], LM_HEAD)
    logits = make(logits_processor, hidden_states, *args, **kwargs)
    # A verify step may leave the gather for later.
    if isinstance(logits, torch.Tensor) and not step.forward_mode.is_target_verify():
        book.row_by_row("part", [View(kept), View(logits)], [], "the sampler")
    return logits


def _lm_head(
    compute: Callable[..., Any], logits_processor: Any, given: Any, head: Any, *args: Any, **kwargs: Any
) -> Any:
    """The ranks that split the vocabulary need the same tokens in the same rows."""
    call, size = (
        functools.partial(compute, logits_processor, given, head, *args, **kwargs),
        getattr(head, "tp_size", 1),
    )
    if not (book.is_open() and logits_processor.do_tensor_parallel_all_gather and size > 1):
        return call()
    members, all_theirs = _neighbours(size), given.new_empty(len(given), size * given.shape[-1])
    through_collectives.note("beside", members, given, [all_theirs])
    book.row_by_row("part", [View(all_theirs)], [], LM_HEAD)
    return _as_a_whole(logits_processor, given, (members.index(dist.get_rank()), size), call)


def _all_gather(
    gather: Callable[..., Any], coordinator: Any, given: Any, dim: int = -1, *args: Any, **kwargs: Any
) -> Any:
    """Along any axis but the first, it ends in a copy that has no axis of rows."""
    if coordinator.world_size == 1 or not given.is_cuda or given.dim() < 2 or dim % given.dim() == 0:
        return gather(coordinator, given, dim, *args, **kwargs)
    with through_collectives.as_one() as is_outermost:
        result = gather(coordinator, given, dim, *args, **kwargs)
    if is_outermost and isinstance(result, torch.Tensor):
        through_collectives.note("beside", coordinator.ranks, given, [result])
    return result


def _gather_columns(gather: Callable[..., Any], gatherer: Any, given: Any) -> Any:
    with through_collectives.as_one() as is_outermost:
        result = gather(gatherer, given)
    if is_outermost and (size := result.shape[-1] // given.shape[-1]) > 1:
        through_collectives.note("beside", _neighbours(size), given, [result])
    return result


def _neighbours(count: int) -> range:
    """The ranks of a TP group, or of an attention group, follow each other."""
    first = dist.get_rank() // count * count
    return range(first, first + count)
