"""Finds the backend that computes a model's attention, and intercepts the calls to it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.model_executor.runner_backend_utils.breakable_cuda_graph.breakable_cuda_graph import (
    _weak_ref_if_tensor,
)

_PARAMETERS = ("q", "k", "v", "layer", "forward_batch", "save_kv_cache")
Handler = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class AttentionCall(NamedTuple):
    method: Callable[..., Any]
    q: Any
    k: Any
    v: Any
    layer: Any
    batch: Any
    options: dict[str, Any]

    @classmethod
    def of(cls, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> AttentionCall:
        options = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        q, k, v, layer, batch = (options.pop(name, None) for name in _PARAMETERS[:5])
        return cls(method, q, k, v, layer, batch, options)

    def with_tensors(self, change: Callable[[Any], Any], but: frozenset[str] = frozenset()) -> AttentionCall:
        """Passes each argument through `change`, once: DeepSeek-V4 insists that `k is v`."""
        given = (self.q, self.k, self.v, *(value for name, value in self.options.items() if name not in but))
        new = {id(value): change(value) for value in given}
        options = {name: value if name in but else new[id(value)] for name, value in self.options.items()}
        return self._replace(q=new[id(self.q)], k=new[id(self.k)], v=new[id(self.v)], options=options)


def unowned(value: Any) -> Any:
    """A tensor's address without its memory, which later segments and other graphs may then reuse."""
    if type(value) in (tuple, list):
        return type(value)(map(unowned, value))
    if not (torch.is_tensor(value) and value.is_cuda and value.numel()):
        return value
    # Of its whole block: DSA's attention joins two neighbouring views into one.
    block = value.as_strided((value.untyped_storage().nbytes() // value.itemsize,), (1,), 0)
    return _weak_ref_if_tensor(block).as_strided(value.shape, value.stride(), value.storage_offset())


def attention_in(hybrid: Any, forward_mode: Any) -> Any:
    """Looks through the two backends that only pass calls on. Recurrent layers are left to the graph."""
    name = type(hybrid).__name__
    if name == "HybridLinearAttnBackend":
        return attention_in(hybrid.full_attn_backend, forward_mode)
    if name == "HybridAttnBackend":
        return attention_in(hybrid._select_backend(forward_mode), forward_mode)
    return hybrid


@contextlib.contextmanager
def intercepted(attention: Any, handle: Handler, **methods: Any) -> Iterator[None]:
    """Gives `handle` each call of attention, with the method that was meant, and adds `methods` meanwhile."""
    kind = type(attention)

    def entry(method: Callable[..., Any]) -> Any:
        return staticmethod(lambda *args, **kwargs: handle(method, args, kwargs))

    # The base class's `forward` only picks one of the other two, which a replay need not do again.
    names = [
        "forward_decode",
        "forward_extend",
        *["forward"] * (kind.forward is not AttentionBackend.forward),
    ]
    entries = {name: entry(getattr(attention, name)) for name in names}
    attention.__class__ = type(kind.__name__, (kind,), entries | methods)
    try:
        yield
    finally:
        attention.__class__ = kind
