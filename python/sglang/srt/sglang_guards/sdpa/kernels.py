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
_MOST_COPIED = 1 << 25  # Elements of the keys, once they are repeated for each query head.
_MOST_SCORES = 1 << 25  # The math kernel keeps them all, in FP32.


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
        (batch, heads, queries, width), (_, kv_heads, keys, _) = self.query.shape, self.key.shape
        return Shape(batch, heads, kv_heads, queries, keys, width, self.value.shape[3], self.causal)

    @property
    def layouts(self) -> tuple[object, ...]:
        query, key, value, mask = self[:4]
        masked = None if mask is None else (mask.shape, mask.stride(), mask.storage_offset() % ALIGNMENT)
        return query.shape, key.shape, query.stride(), key.stride(), value.stride(), masked

    def params(self) -> Any:
        return torch.backends.cuda.SDPAParams(*self[:6], self.gqa)


Kernel = Callable[[Inputs], Tensor]
Layout = tuple[tuple[int, ...], tuple[int, ...]]  # Sizes and strides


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
    def attend(query: Tensor, bias: Tensor | None, causal: bool) -> Tensor:
        options: Any = {"scale": x.scale, "enable_gqa": x.gqa}
        return private_api.math_attention(query, x.key, x.value, bias, x.dropout, causal, **options)[0]

    if (bias := _additive(x, -torch.inf)) is None:
        return attend(x.query, None, x.causal)
    (batch, heads, queries, _), keys = x.query.shape, x.key.shape[2]
    if x.causal:  # Unlike cuDNN, this kernel takes only one of the two.
        bias = torch.where(x.query.new_ones(queries, keys, dtype=torch.bool).triu(1), -torch.inf, bias)
    if batch * heads * queries * keys <= _MOST_SCORES:
        return attend(x.query, bias, False)
    rows, bias = max(1, _MOST_SCORES // (batch * heads * keys)), bias.expand(batch, heads, queries, keys)
    parts = zip(x.query.split(rows, 2), bias.split(rows, 2), strict=True)  # type: ignore[no-untyped-call]
    return torch.cat([attend(query, part, False) for query, part in parts], 2)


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
    bias = _additive(x, -torch.inf)
    if bias is not None:
        bias = _align_rows(bias.expand(*bias.shape[:-1], keys)).expand(batch, heads, queries, keys)
    folded = heads != kv_heads and queries == 1 and not x.causal
    if folded:
        # A group's single queries become the queries of one head, so that the cache is not copied.
        query = query.reshape(batch, kv_heads, -1, width)
        bias = None if bias is None else torch.unflatten(bias.squeeze(2), 1, (kv_heads, -1))
    elif (group := heads // kv_heads) > 1 and key.numel() * group > _MOST_COPIED:
        # The cache is too large to copy, so each call takes one head of every group.
        parts = (
            x._replace(query=query[:, n::group], mask=None if bias is None else bias[:, n::group])
            for n in range(group)
        )
        return torch.stack([efficient(part) for part in parts], 2).flatten(1, 2)
    elif group > 1:
        key, value = (t.repeat_interleave(group, dim=1) for t in (key, value))
    # Where all heads share their keys, the kernel has a shortcut that can get the last query wrong.
    # Asking for the statistics turns it off. https://github.com/pytorch/pytorch/issues/191937
    with_statistics = x.need_grad or key.stride(1) == 0
    output = private_api.efficient_attention(
        query, key, value, bias, with_statistics, x.dropout, x.causal, scale=x.scale
    )[0]
    return output.reshape(batch, heads, 1, value_width) if folded else output


def in_place_of_cudnn(kernel: Kernel, x: Inputs) -> Tensor:
    return laid_out_as_by_cudnn(x.query, kernel(x))


def laid_out_as_by_cudnn(query: Tensor, output: Tensor) -> Tensor:
    """Its result's axes lie in memory in the order of the query's, and callers rely on that to `view`."""
    if query.is_contiguous():
        return output.contiguous()
    # The usual case, in short: both lie token after token.
    (batch, head, token, _), own = query.stride(), output.stride()
    if batch > token > head > 0 and own[0] > own[2] > own[1]:
        return output
    order = _axes_in_memory(query, output.shape)
    if (in_order := output.permute(order)).is_contiguous():
        return output
    return in_order.contiguous().permute([order.index(axis) for axis in range(4)])


def result_layout(x: Inputs) -> Layout:
    """That of cuDNN's result, for a kernel that writes where it is told to."""
    sizes, strides, step = (*x.query.shape[:3], x.value.shape[3]), [0] * 4, 1
    for axis in reversed(_axes_in_memory(x.query, sizes)):
        strides[axis], step = step, step * sizes[axis]
    return sizes, tuple(strides)


def _axes_in_memory(query: Tensor, sizes: tuple[int, ...]) -> list[int]:
    """Outermost first. See `alloc_with_matching_layout` in torch's sdp_utils.h."""
    if query.is_contiguous():
        return [0, 1, 2, 3]
    batch, head, token, _ = steps = query.stride()
    if sizes == query.shape and not (0 not in steps and batch != head != token != batch):
        steps = torch.empty_like(query, device="meta").stride()  # It knows how torch settles a tie.
    # An axis of one element may have any stride, even the innermost's.
    return [*sorted(range(3), key=lambda axis: steps[axis] or torch.inf)[::-1], 3]


def _additive(x: Inputs, hidden: float) -> Tensor | None:
    if x.mask is not None and x.mask.dtype is torch.bool:
        return torch.where(x.mask, x.query.new_zeros(()), hidden)
    return x.mask


def _align_rows(bias: Tensor) -> Tensor:
    *outer, inner = bias.stride()
    if inner == 1 and not any(step % ALIGNMENT for step in (*outer, bias.storage_offset())):
        return bias
    keys = bias.shape[-1]
    unexpanded = bias[tuple(slice(None if step else 1) for step in outer)]
    return torch.nn.functional.pad(unexpanded.contiguous(), (0, ALIGNMENT - keys % ALIGNMENT))[..., :keys]
