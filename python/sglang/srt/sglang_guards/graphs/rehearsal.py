"""Watches a warmup step, to learn whether and how attention can be cut out of a model's graph."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch


@contextlib.contextmanager
def replaced(instance: Any, **methods: Any) -> Iterator[None]:
    """Gives one object other methods for a while. None stands for its class's own."""
    own = vars(instance)
    before = {name: own.pop(name) for name in methods if name in own}
    own.update({name: method for name, method in methods.items() if method})
    try:
        yield
    finally:
        for name in methods:
            own.pop(name, None)
        own.update(before)


class Rehearsal:
    def __init__(self, obstacle: str | None) -> None:
        self.obstacle = obstacle
        self.outputs: list[tuple[torch.Size, torch.dtype]] = []  # Of each attention call of the last run.
        self.whole: set[str] = set()  # The tensor arguments that do not have a row for each request.
        self._in_attention = False

    def run(self, attention: Any, step: Callable[[], Any], rows: int) -> None:
        self.outputs = []
        kind: Any = type(attention)
        forward = self._as_attention(attention.forward)
        prepare = self._as_attention(attention.init_forward_metadata_in_graph)

        def attend(*args: Any, **kwargs: Any) -> Any:
            output = forward(*args, **kwargs)
            self._note_call(args, kwargs, output, rows)
            return output

        def look_up(instance: Any, name: str) -> Any:
            value = kind.__getattribute__(instance, name)
            is_state = ("metadata" in name and not callable(value)) or hasattr(value, "init_forward_metadata")
            # The graph would go on reading what this held at capture.
            if is_state and not self._in_attention and name != "__class__":
                self.obstacle = f"a model that reads the attention backend's {name} itself"
            return value

        with replaced(attention, forward=attend, init_forward_metadata_in_graph=prepare):
            attention.__class__ = type(kind.__name__, (kind,), {"__getattribute__": look_up})
            try:
                step()
            finally:
                attention.__class__ = kind

    def _as_attention(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            self._in_attention = True
            try:
                return method(*args, **kwargs)
            finally:
                self._in_attention = False

        return call

    def _note_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any, rows: int) -> None:
        def has_rows(value: Any) -> bool:
            return type(value) is torch.Tensor and value.shape[:1] == (rows,)

        if len(args) < 5 or not (has_rows(args[0]) and has_rows(output)):
            self.obstacle = "attention that does not take and return one row for each request"
            return
        self.outputs.append((output.shape, output.dtype))
        self.whole.update(
            name for name, value in kwargs.items() if torch.is_tensor(value) and not has_rows(value)
        )
