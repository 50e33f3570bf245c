"""Reports that a tower has turned an image or a sound into rows."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from ..inventory import hooked
from . import events, frames, hooking

_FEATURES = {"IMAGE": "images", "MULTI_IMAGES": "images", "AUDIO": "audio"}
_has_common_path = _is_running = False


def install() -> None:
    hooking.wrap(hooked.EMBED_ITEMS, _embed)
    hooking.wrap(hooked.FORWARD, _step)


def line() -> str:
    """Where in the model's own code a tower is, if one is running."""
    return frames.where(outside="srt/layers/") if _is_running else ""


def _embed(embed: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    global _has_common_path, _is_running
    _has_common_path = _is_running = True
    try:
        result = embed(*args, **kwargs)
    finally:
        _is_running = False
    if result[0] is not None:
        _report(inspect.signature(embed).bind(*args, **kwargs).arguments["embedding_items"])
    return result


def _step(
    forward: Callable[..., Any], model_runner: Any, forward_batch: Any, *args: Any, **kwargs: Any
) -> Any:
    """Some models call their tower themselves. Of those, it is only seen that a prefill took the items."""
    requests = filter(None, forward_batch.mm_inputs or ()) if forward_batch.forward_mode.is_extend() else ()
    items = [mm_item for mm_inputs in requests for mm_item in mm_inputs.mm_items]
    result = forward(model_runner, forward_batch, *args, **kwargs)
    if not _has_common_path and not model_runner.is_draft_worker:
        _report(items)
    return result


def _report(items: Iterable[Any]) -> None:
    for mm_item in items:
        # A separate encoder has run the tower for an item that comes with its rows.
        if (name := _FEATURES.get(mm_item.modality.name)) and mm_item.precomputed_embeddings is None:
            events.emit_once(events.Feature(name), key=name)
