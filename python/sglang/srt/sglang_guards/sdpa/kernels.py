"""Runs one named backend. Calling its operator, not `sdpa_kernel`, leaves torch's global flags alone.

Each is given only calls that cuDNN could take, so heads are in half precision and a multiple of 8 wide.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import private_api
from .sizes import Shape

ALIGNMENT = 8  # In elements, of where a head or a mask's row starts.
LARGEST_GRID = 65535  # Flash and the efficient kernel give the batch and the heads an axis of a grid each.
# What torch has a boolean mask add for cuDNN. It decides the result of a query that sees no key.
CUDNN_HIDDEN = -torch.inf if torch.__version__ >= "2.13" else torch.finfo(torch.float16).min


class Inputs(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    dropout: float
    causal: bool
    scale: float | None
    gqa: bool

    @property
    def need_grad(self) -> bool:
        return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in self[:4])

    @property
    def shape(self) -> Shape:
        batch, heads, queries, width = self.query.shape
        return Shape(batch, heads, queries, self.key.shape[2], width)

    def params(self) -> Any:
        return torch.backends.cuda.SDPAParams(*self[:6], self.gqa)


Kernel = Callable[[Inputs], Tensor]


def torchs_choice(x: Inputs) -> Tensor:
    output: Tensor = private_api.torchs_kernel.call_boxed(
        private_api.NO_KEYS, *x[:6], scale=x.scale, enable_gqa=x.gqa
    )
    return output


def flash(x: Inputs) -> Tensor:
    return private_api.flash_attention(*x[:3], x.dropout, x.causal, scale=x.scale)[0]


def cudnn(x: Inputs) -> Tensor:
    bias = _additive(x, CUDNN_HIDDEN)
    return private_api.cudnn_attention(*x[:3], bias, x.need_grad, x.dropout, x.causal, scale=x.scale)[0]


def math(x: Inputs) -> Tensor:
    bias, causal = _additive(x, -torch.inf), x.causal
    if bias is not None and causal:  # Unlike cuDNN, this kernel takes only one of the two.
        later = x.query.new_ones(x.query.shape[2], x.key.shape[2], dtype=torch.bool).triu(1)
        bias, causal = torch.where(later, -torch.inf, bias), False
    return private_api.math_attention(*x[:3], bias, x.dropout, causal, scale=x.scale, enable_gqa=x.gqa)[0]


def suits_fused_kernels(x: Inputs) -> bool:
    """Torch passes these on to flash and the efficient kernel, which then fail or lose precision."""
    steps = (step for t in x[:3] for step in (t.storage_offset(), *t.stride()[:3]))
    return (
        (x.mask is None or x.mask.dtype in (torch.bool, x.query.dtype))
        and (x.scale is None or x.scale > 0)
        and not any(step % ALIGNMENT for step in steps)
    )


def efficient_serves(x: Inputs) -> bool:
    """Torch judges the call as `efficient` will make it, with a key head for every query head."""
    if x.key.shape[1] != x.value.shape[1]:
        return False
    key, value = (t[:, :1].expand(-1, x.query.shape[1], -1, -1) for t in x[1:3])
    return torch.backends.cuda.can_use_efficient_attention(x._replace(key=key, value=value).params())


def efficient(x: Inputs) -> Tensor:
    (batch, heads, queries, width), (_, kv_heads, keys, value_width) = x.query.shape, x.value.shape
    query, key, value = x[:3]
    bias = None if x.mask is None else _aligned_bias(x.mask, query, keys).expand(batch, heads, queries, keys)
    folded = heads != kv_heads and folds_groups(queries, x.causal)
    if folded:
        query = query.reshape(batch, kv_heads, -1, width)
        bias = None if bias is None else torch.unflatten(bias.squeeze(2), 1, (kv_heads, -1))
    elif heads != kv_heads:
        key, value = (t.repeat_interleave(heads // kv_heads, dim=1) for t in (key, value))
    # Where all heads share their keys, the kernel has a shortcut that can get the last query wrong.
    # Asking for the statistics turns it off. https://github.com/pytorch/pytorch/issues/191937
    with_statistics = x.need_grad or not key.stride(1)
    output = private_api.efficient_attention(
        query, key, value, bias, with_statistics, x.dropout, x.causal, scale=x.scale
    )[0]
    return output.reshape(batch, heads, 1, value_width) if folded else output


def folds_groups(queries: int, causal: bool) -> bool:
    """Whether a group's single queries become the queries of one head, so that the cache is not copied."""
    return queries == 1 and not causal


def copies_more_of_the_mask(mask: Tensor, keys: int) -> bool:
    """Whether `efficient` copies more of it than torch does for cuDNN, which is a boolean mask once."""
    return mask.shape[-1] != keys or not (mask.dtype is torch.bool or _has_aligned_rows(mask))


def _additive(x: Inputs, hidden: float) -> Tensor | None:
    if x.mask is not None and x.mask.dtype is torch.bool:
        return torch.where(x.mask, x.query.new_zeros(()), hidden)
    return x.mask


def _has_aligned_rows(mask: Tensor) -> bool:
    *outer, inner = mask.stride()
    # Asking about a compiler's symbolic step would tie the graph to the answer.
    steps = (*outer, mask.storage_offset())
    return inner == 1 and all(isinstance(step, int) and step % ALIGNMENT == 0 for step in steps)


def _aligned_bias(mask: Tensor, query: Tensor, keys: int) -> Tensor:
    """The mask as the efficient kernel takes it, in at most one copy, and none of what is only repeated."""
    if mask.dtype is not torch.bool and not copies_more_of_the_mask(mask, keys):
        return mask
    if 0 in (steps := mask.stride()[:-1]):
        mask = mask[tuple(slice(None if step else 1) for step in steps)]
    padded = (
        *mask.shape[:-1],
        keys + ALIGNMENT - keys % ALIGNMENT,
    )  # Never by 0, which a compiler would guard.
    bias = mask.new_full(padded, -torch.inf, dtype=query.dtype)[..., :keys]
    return bias.masked_fill_(mask, 0) if mask.dtype is torch.bool else bias.copy_(mask)
