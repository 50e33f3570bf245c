"""Holds a step's token ids, positions, lengths and cache slots to the requests that it serves."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ...inventory import hooked
from ...trace import events, frames, hooking
from ..tensors import storage

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.


class _Share(NamedTuple):
    """One request's rows in a step. A list is empty if the simulation does not compute it."""

    req: Any
    positions: list[int]
    ids: list[int]
    slots: list[int]
    length: list[int]
    prefix: list[int]
    table: Any  # Its row of the page table.


class _Seen:
    requests: list[Any]
    # By request and by how often it was retracted, the positions at which its next step may start.
    due: dict[tuple[str, int], range]
    # Some caches number a step's slots otherwise than their page table does. The first step shows that.
    slots_match_table: bool | None = None


_seen = _Seen()


def install() -> None:
    _seen.requests, _seen.due = [], {}
    hooking.wrap(hooked.RUN_BATCH, _batch)
    hooking.wrap(hooked.FORWARD, _step)


def _batch(run: Callable[..., Any], scheduler: Any, schedule_batch: Any, *args: Any, **kwargs: Any) -> Any:
    _seen.requests = list(schedule_batch.reqs)
    return run(scheduler, schedule_batch, *args, **kwargs)


def _step(forward: Callable[..., Any], model_runner: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
    is_plain = not (model_runner.is_draft_worker or model_runner.model_config.is_encoder_decoder)
    if is_plain and batch.forward_mode.name in ("EXTEND", "MIXED", "DECODE", "TARGET_VERIFY"):
        shares = list(_shares(batch, model_runner.req_to_token_pool.req_to_token))
        is_verify = batch.forward_mode.name == "TARGET_VERIFY"
        wrong = [*(words for each in shares for words in _wrong(each, is_verify)), *_shared_slots(shares)]
        for words in wrong[:1]:
            events.emit_once(events.Suspicion("tokens", words, frames.where(), is_fault=True), key="tokens")
    _seen.requests = []
    return forward(model_runner, batch, *args, **kwargs)


def _known(tensor: Any) -> list[int]:
    is_known = isinstance(tensor, torch.Tensor) and storage.contents(tensor) is not storage.Contents.MADE_UP
    return storage.host_view(tensor).tolist() if is_known and tensor.dim() == 1 else []


def _shares(batch: Any, table: torch.Tensor) -> Iterator[_Share]:
    requests, places, rows = _seen.requests, _known(batch.req_pool_indices), len(batch.input_ids)
    if not requests or len(places) != len(requests):
        return
    extends = batch.forward_mode.name in ("EXTEND", "MIXED")
    width = getattr(batch.spec_info, "draft_token_num", 0) if batch.forward_mode.is_target_verify() else 1
    counts = batch.extend_seq_lens_cpu if extends else [width] * len(requests)
    by_row = [_known(each) for each in (batch.positions, batch.input_ids, batch.out_cache_loc)]
    lengths, prefixes = _known(batch.seq_lens), _known(batch.extend_prefix_lens) if extends else []
    is_known, start = storage.contents(table) is not storage.Contents.MADE_UP, 0
    for number, (request, count) in enumerate(
        zip(requests, counts if sum(counts) == rows else (), strict=False)
    ):
        positions, ids, slots = (each[start : start + count] if len(each) == rows else [] for each in by_row)
        own = storage.host_view(table)[places[number]].numpy() if is_known else None
        if positions:
            yield _Share(request, positions, ids, slots, lengths[number:][:1], prefixes[number:][:1], own)
        start += count


def _wrong(share: _Share, is_verify: bool) -> Iterator[str]:
    req, first, count = share.req, share.positions[0], len(share.positions)
    name, key, prompt = (
        f"request {req.rid}",
        (req.rid, req.retraction_count),
        req.origin_input_ids,
    )
    due = _seen.due.get(key)
    # Of a verify step's tokens, any number from one up may be accepted.
    _seen.due[key] = range(first + (1 if is_verify else count), first + count + 1)
    # Within its prompt, a request may leap ahead on what the prefix cache has.
    if due and due[0] >= len(prompt) and first not in due:
        expected = f"{due[0]}" if len(due) == 1 else f"{due[0]} to {due[-1]}"
        yield f"{name} gets position {first} for its next token, whose position is {expected}"
    if is_verify:
        return
    if share.positions != [*range(first, first + count)]:
        yield f"{name} gets positions that do not follow each other: {share.positions[:8]}"
    if share.prefix and share.prefix != [first]:
        yield f"{name} gets position {first} after a prefix of {share.prefix[0]} tokens"
    if share.length and share.length != [first + count]:
        yield f"{name} gets position {first + count - 1} for the last of its {share.length[0]} tokens"
    if not (req.multimodal_inputs or req.input_embeds is not None):
        for position, (given, own) in enumerate(zip(share.ids, prompt[first:], strict=False), first):
            if given != own:
                yield f"{name} gets token {given} at position {position}, where its prompt has {own}"
    if share.slots and share.table is not None:
        noted = share.table[first : first + count].tolist()
        if _seen.slots_match_table is None:
            _seen.slots_match_table = noted == share.slots
        for position, (given, own) in enumerate(zip(share.slots, noted, strict=False), first):
            if given != own and _seen.slots_match_table:
                yield f"{name} writes position {position} to slot {given}, and its page table says slot {own}"


def _shared_slots(shares: list[_Share]) -> Iterator[str]:
    """Requests may share the slots of a prefix, but none that this step writes."""
    writers: dict[int, str] = {}
    for share in shares:
        for slot in filter(None, share.slots):  # Slot 0 takes what nobody keeps.
            if slot in writers:
                yield f"requests {writers[slot]} and {share.req.rid} both write slot {slot}"
            writers[slot] = share.req.rid
    for share in shares if _seen.slots_match_table else ():
        kept = share.table[: share.positions[0]].tolist() if share.table is not None else ()
        for slot in sorted(writers.keys() & kept):
            owner = share.req.rid
            yield f"request {writers[slot]} writes slot {slot}, which holds a token of request {owner}"
