"""Records how far each request has got between a prefill and a decode server."""

from collections.abc import Callable
from typing import Any

from ..inventory import hooked
from . import events, frames, hooking


def install() -> None:
    hooking.wrap(hooked.OFFER_CACHE, _offer)
    hooking.wrap(hooked.CHOOSE_SENDER, _choose)
    hooking.wrap(hooked.TAKE_TRANSFER, _take)


def _offer(start: Callable[..., Any], sender: Any, *args: Any, **kwargs: Any) -> None:
    start(sender, *args, **kwargs)
    events.emit(events.Handover(sender.bootstrap_room, "offered"))


def _choose(start: Callable[..., Any], receiver: Any, prefill_dp_rank: int, *args: Any, **kwargs: Any) -> Any:
    events.emit(events.Handover(receiver.bootstrap_room, "awaited", prefill_dp_rank, frames.where()))
    return start(receiver, prefill_dp_rank, *args, **kwargs)


def _take(take: Callable[..., Any], queue: Any, transfer: Any, *args: Any, **kwargs: Any) -> Any:
    # SGLang's warmup takes its caches from nowhere.
    if "Fake" not in type(transfer.kv_receiver).__name__:
        events.emit(events.Handover(transfer.req.bootstrap_room, "taken"))
    return take(queue, transfer, *args, **kwargs)
