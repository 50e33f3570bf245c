"""Watches a warmup step, to learn whether and how attention can be cut out of a model's graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from . import cache_writes
from .calls import AttentionCall, intercepted


class TensorLayout(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype


class Seen(NamedTuple):
    """One call of attention."""

    outputs: list[TensorLayout]
    is_tuple: bool
    cache_write: cache_writes.Write | None


class Rehearsal:
    def __init__(self, obstacle: str | None) -> None:
        self.obstacle = obstacle
        self.calls: list[Seen] = []  # Of the last run.
        self.whole: set[str] = set()  # The tensor arguments that do not have a row for each token.
        self.attention_writes_cache = False  # In some call, the graph cannot do that for it.
        self._in_attention = False

    def run(self, attention: Any, step: Callable[[], Any], rows: int, shares_metadata: bool) -> None:
        """With `shares_metadata`, the model may read the metadata, and attention is given all the rows."""
        self.calls = []
        kind: Any = type(attention)
        stream, prepare = torch.cuda.current_stream(), attention.init_forward_metadata_in_graph

        def attend(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if self._in_attention:
                return method(*args, **kwargs)
            call = AttentionCall.of(method, args, kwargs)
            with cache_writes.watched(attention, call) as writes:
                output = self._as_attention(method, *args, **kwargs)
            if torch.cuda.current_stream() != stream:
                self.obstacle = "attention on a side stream"
            self._note(call, output, writes[0] if len(writes) == 1 else None, rows, shares_metadata)
            return output

        def look_up(instance: Any, name: str) -> Any:
            value = kind.__getattribute__(instance, name)
            is_state = ("metadata" in name and not callable(value)) or hasattr(value, "init_forward_metadata")
            # The graph would go on reading what this held at capture.
            if is_state and not self._in_attention and name != "__class__":
                self.obstacle = f"a model that reads the attention backend's {name} itself"
            return value

        watching = {
            "__getattribute__": look_up,
            "init_forward_metadata_in_graph": lambda _, *args: self._as_attention(prepare, *args),
        }
        with intercepted(attention, attend, **{} if shares_metadata else watching):
            step()

    def _as_attention(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._in_attention = True
        try:
            return method(*args, **kwargs)
        finally:
            self._in_attention = False

    def _note(
        self,
        call: AttentionCall,
        output: Any,
        write: cache_writes.Write | None,
        rows: int,
        shares_metadata: bool,
    ) -> None:
        def has_rows(value: Any) -> bool:
            return type(value) is torch.Tensor and value.shape[:1] == (rows,)

        is_tuple = shares_metadata and type(output) is tuple
        outputs = output if is_tuple else (output,)
        if not all(map(has_rows, (call.q, *outputs))):
            self.obstacle = "attention that does not take and return one row for each token"
            return
        layouts = [TensorLayout(each.shape, each.stride(), each.dtype) for each in outputs]
        self.calls.append(Seen(layouts, is_tuple, write))
        self.attention_writes_cache |= write is None and call.options.get("save_kv_cache", True)
        self.whole.update(
            name for name, value in call.options.items() if torch.is_tensor(value) and not has_rows(value)
        )
