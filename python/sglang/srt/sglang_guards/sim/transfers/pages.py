"""Holds each transfer to its request: every page has to arrive whole, from its own page and layer."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...inventory import hooked
from ...trace import events, frames, hooking
from . import contents

_MOST_ROOMS = 64


class Buffer(NamedTuple):
    address: int
    size: int
    page_bytes: int
    pool: str
    number: int  # Among its pool's.
    layer: int | None  # As SGLang numbers it for the transfer.
    content: contents.Content | None


class Origin(NamedTuple):
    """What the sender knows of one transfer."""

    pages: dict[int, list[int]]  # By room, those of its KV cache that it has handed over, in order.
    where: str


@dataclass
class _Awaited:
    room: int
    pages: dict[str, list[int]]  # By pool.
    # The spans of bytes that have come, by buffer and page.
    got: dict[tuple[Buffer, int], set[tuple[int, int]]] = field(default_factory=lambda: defaultdict(set))
    sources: dict[int, tuple[int, list[int]]] = field(default_factory=dict)
    where: str = ""


_KV = "KV cache"
_args: Any = None
buffers: list[Buffer] = []
_sent: dict[int, list[int]] = {}
_sending: set[int] = set()
_awaited: dict[int, _Awaited] = {}
_owners: dict[tuple[str, int], _Awaited] = {}


def install() -> None:
    contents.install()
    hooking.wrap(hooked.TRANSFER_START, _note_buffers)
    hooking.wrap(hooked.SEND_PAGES, _send, in_subclasses=True)
    hooking.wrap(hooked.AWAIT_PAGES, _await, in_subclasses=True)
    hooking.wrap(hooked.TAKE_TRANSFER, _judge)


def report(message: str, where: str = "") -> None:
    events.emit_once(events.Suspicion("transfer", message, where or frames.where(), is_fault=True))


def origin() -> Origin:
    return Origin({room: [*pages] for room, pages in [*_sent.items()]}, frames.where())


def is_metadata(address: int) -> bool:
    spans = zip(_args.aux_data_ptrs, _args.aux_data_lens, strict=True)
    return any(start <= address < start + size for start, size in spans)


def room_at(address: int) -> int | None:
    """Of the request that waits for this page."""
    if ours := _holding(buffers, address):
        awaited = _owners.get((ours.pool, (address - ours.address) // ours.page_bytes))
        return awaited.room if awaited else None
    return None


def arrive(pieces: list[list[int]], senders_buffers: list[Buffer], sender: Origin) -> None:
    counts = [Counter(each.pool for each in side) for side in (buffers, senders_buffers)]
    for source, target, size in pieces:
        ours, theirs = _holding(buffers, target), _holding(senders_buffers, source)
        if not (ours and theirs and size):
            continue
        offset = target - ours.address
        is_alike = counts[0][ours.pool] == counts[1][ours.pool]
        if mixed := _mixed_up(theirs, ours, is_alike) or _other_head(theirs, source, ours, target):
            report(f"a transfer copies {mixed}", sender.where)
        for page in range(offset // ours.page_bytes, (offset + size - 1) // ours.page_bytes + 1):
            if awaited := _owners.get((ours.pool, page)):
                first = max(offset, page * ours.page_bytes)
                awaited.got[ours, page].add((first, min(offset + size, (page + 1) * ours.page_bytes)))
                if ours.pool == _KV and ours.number == 0:
                    came_from = (source + first - offset - theirs.address) // theirs.page_bytes
                    awaited.sources[page], awaited.where = (
                        (came_from, sender.pages.get(awaited.room, [])),
                        sender.where,
                    )


def _mixed_up(theirs: Buffer, ours: Buffer, are_numbered_alike: bool) -> str | None:
    """With pipeline stages, or a draft on one side only, the two do not number their buffers alike."""
    if theirs.content and ours.content and theirs.content.name != ours.content.name:
        return f"{theirs.content.name} into {ours.content.name}"
    layers = (theirs.number, ours.number) if are_numbered_alike else (theirs.layer, ours.layer)
    if ours.pool != theirs.pool or (None not in layers and layers[0] != layers[1]):
        return f"{_name(theirs)} into {_name(ours)}, which is another layer's"
    return None


def _other_head(theirs: Buffer, source: int, ours: Buffer, target: int) -> str | None:
    if not (theirs.content and theirs.content.heads and ours.content and ours.content.heads):
        return None
    sent, place = (
        theirs.content.heads.at(source - theirs.address),
        ours.content.heads.at(target - ours.address),
    )
    return None if sent == place else f"head {sent} of {ours.content.name} to where head {place} belongs"


def _covered(spans: set[tuple[int, int]]) -> int:
    """Ranks that have the same head may each send it, which must not make up for another."""
    count = reached = 0
    for start, end in sorted(spans):
        count, reached = count + max(end - max(start, reached), 0), max(reached, end)
    return count


def _name(buffer: Buffer) -> str:
    return f"buffer {buffer.number} of the {buffer.pool}"


def _holding(among: list[Buffer], address: int) -> Buffer | None:
    place = bisect.bisect(among, address, key=lambda each: each.address) - 1
    return among[place] if place >= 0 and address < among[place].address + among[place].size else None


def _recurrent() -> list[int]:
    """The other kinds of state have rules of their own for which pages travel."""
    return [number for number, kind in enumerate(_args.state_types or ()) if kind.name == "MAMBA"]


def _note_buffers(start: Callable[..., Any], manager: Any, *args: Any, **kwargs: Any) -> None:
    global _args
    start(manager, *args, **kwargs)
    _args = given = manager.kv_args
    pools = {
        _KV: (given.kv_data_ptrs, given.kv_data_lens, given.kv_item_lens, getattr(given, "kv_layer_ids", ()))
    }
    for n in _recurrent():
        pools[f"recurrent state {n}"] = (
            given.state_data_ptrs[n],
            given.state_data_lens[n],
            given.state_item_lens[n],
            (),
        )
    held = contents.by_address(manager)

    def content(address: int, size: int) -> contents.Content | None:
        is_one_layers = sum(address <= start < address + size for start in held) == 1
        return held.get(address) if is_one_layers else None

    buffers[:] = [
        Buffer(
            *buffer,
            pool,
            number,
            layers[number] if len(layers or ()) == len(addresses) else None,
            content(*buffer[:2]),
        )
        for pool, (addresses, sizes, page_bytes, layers) in pools.items()
        for number, buffer in enumerate(zip(addresses, sizes, page_bytes, strict=True))
        if all(buffer)
    ]
    buffers.sort(key=lambda each: each.address)


def _send(send: Callable[..., Any], sender: Any, kv_indices: Any, *args: Any, **kwargs: Any) -> Any:
    room = getattr(sender, "bootstrap_room", None)
    if room is None or room in _sending:  # A subclass has called its base.
        return send(sender, kv_indices, *args, **kwargs)
    _sent.setdefault(room, []).extend(np.asarray(kv_indices).tolist())
    if len(_sent) > _MOST_ROOMS:
        del _sent[next(iter(_sent))]
    _sending.add(room)
    try:
        return send(sender, kv_indices, *args, **kwargs)
    finally:
        _sending.discard(room)


def _await(
    announce: Callable[..., Any],
    receiver: Any,
    kv_indices: Any,
    aux_index: Any = None,
    state_indices: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    # A cache on the host, or one that is split by token over ranks, has other pages than these.
    to_device = getattr(kwargs.get("destination"), "name", "DEVICE") == "DEVICE"
    is_plain = to_device and kwargs.get("device_kv_indices") is None
    if is_plain and "Fake" not in type(receiver).__name__ and getattr(receiver.kv_mgr, "dcp_size", 1) == 1:
        pages = {_KV: np.asarray(kv_indices).tolist()}
        for n in _recurrent() if state_indices else ():
            pages[f"recurrent state {n}"] = np.ravel(state_indices[n]).tolist()
        awaited = _awaited[receiver.bootstrap_room] = _Awaited(receiver.bootstrap_room, pages)
        _owners.update({(pool, page): awaited for pool in pages for page in pages[pool]})
    return announce(receiver, kv_indices, aux_index, state_indices, *args, **kwargs)


def _judge(take: Callable[..., Any], queue: Any, transfer: Any, *args: Any, **kwargs: Any) -> Any:
    request = transfer.req
    if awaited := _awaited.pop(request.bootstrap_room, None):
        if problem := _missing(awaited) or _misplaced(awaited):
            report(f"request {request.rid} starts to decode, but {problem}", awaited.where)
        for pool, pages in awaited.pages.items():
            for page in pages:
                _owners.pop((pool, page), None)
    return take(queue, transfer, *args, **kwargs)


def _missing(awaited: _Awaited) -> str | None:
    first_draft = len(_args.kv_data_ptrs) - _args.num_draft_entries
    begun = {buffer for buffer, _ in awaited.got}
    for buffer in buffers:
        is_draft = buffer.pool == _KV and buffer.number >= first_draft
        # The prefill server may have no draft model, or send only the end of its cache.
        if is_draft and (buffer not in begun or getattr(_args, "draft_window_pages", 0)):
            continue
        pages = awaited.pages.get(buffer.pool, [])
        for place, page in enumerate(pages):
            if (got := _covered(awaited.got[buffer, page])) < buffer.page_bytes:
                which = f"page {place + 1} of its {len(pages)} in {_name(buffer)}"
                return f"{which} got {got} of {buffer.page_bytes} bytes"
    return None


def _misplaced(awaited: _Awaited) -> str | None:
    pages = awaited.pages[_KV]
    for place, page in enumerate(pages):
        came_from, sent = awaited.sources.get(page, (0, []))
        # A chunk that is not the last, or a rank that sends a share of the pages, knows only some of them.
        if len(sent) == len(pages) and sent[place] != came_from:
            return f"its page {place + 1} is the prefill server's page {came_from}, not {sent[place]}"
    return None
