"""Finds attention's write to the KV cache, which is the same at any length and so may stay in the graph."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .calls import AttentionCall

Write = Callable[[Any, Any], None]  # Of new keys and values.


@contextlib.contextmanager
def watched(attention: Any, call: AttentionCall) -> Iterator[list[Write | None]]:
    """Lists the writes made in the block. None stands for one that has to stay with attention."""
    kv_pool: Any = getattr(attention, "token_to_kv_pool", None)
    writes: list[Write | None] = []
    # The case in which SGLang's fused rotary kernel writes the cache too, so every backend allows for it.
    is_plain = type(kv_pool).__name__ == "MHATokenToKVPool" and kv_pool.dtype == getattr(
        call.k, "dtype", None
    )
    if not (is_plain and call.batch.forward_mode.is_decode()) or "set_kv_buffer" in vars(kv_pool):
        yield writes
        return
    write = kv_pool.set_kv_buffer

    def note(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not _stores_what_it_was_given(call, args):
            writes.append(None)
        else:
            head, tail = args[:2], args[4:]
            writes.append(lambda k, v: write(*head, k, v, *tail))
        return write(*args, **kwargs)

    kv_pool.set_kv_buffer = note
    try:
        yield writes
    finally:
        del kv_pool.set_kv_buffer


def _stores_what_it_was_given(call: AttentionCall, args: tuple[Any, ...]) -> bool:
    """And at the batch's own slots. Any other tensor could be metadata, which a replay does not refresh."""
    if len(args) < 4 or args[2] is not call.k or args[3] is not call.v:
        return False
    slots = (
        [args[1]] if torch.is_tensor(args[1]) else list(getattr(args[1], "__dict__", {0: args[1]}).values())
    )
    return all(
        value is call.batch.out_cache_loc or value is None or isinstance(value, (bool, float))
        for value in (*slots, *args[4:])
    )
