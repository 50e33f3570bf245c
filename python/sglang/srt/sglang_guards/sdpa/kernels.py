"""Runs one named backend. Calling its operator, not `sdpa_kernel`, leaves torch's global flags alone."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

_ALIGNMENT = 8  # elements, of a head and of a mask's row
# Taken before `install` replaces it. One kernel serves every device, and it ignores the keys it is given.
# It is kept on the operator for a second copy of this package, as a patched checkout holds one.
_TORCHS: Any = vars(torch.ops.aten.scaled_dot_product_attention).setdefault(
    "_kernel_before_guards", torch.library.get_kernel("aten::scaled_dot_product_attention", "CPU")
)
_NO_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.Undefined)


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

    def params(self) -> Any:
        return torch.backends.cuda.SDPAParams(*self[:6], self.gqa)


def torchs_choice(x: Inputs) -> Tensor:
    output: Tensor = _TORCHS.call_boxed(_NO_KEYS, *x[:6], scale=x.scale, enable_gqa=x.gqa)
    return output


def flash(x: Inputs) -> Tensor:
    width = x.value.shape[3]
    if width % _ALIGNMENT:
        return flash(_pad_heads(x))[..., :width]
    return torch._scaled_dot_product_flash_attention(*x[:3], x.dropout, x.causal, scale=x.scale)[0]


def cudnn(x: Inputs) -> Tensor:
    # Some cuDNN versions turn a row that is all -inf into NaN.
    bias = _additive(x, torch.finfo(torch.float16).min)
    return torch._scaled_dot_product_cudnn_attention(
        *x[:3], bias, x.need_grad, x.dropout, x.causal, scale=x.scale
    )[0]


def math(x: Inputs) -> Tensor:
    return torch._scaled_dot_product_attention_math(
        *x[:3], _additive(x, -torch.inf), x.dropout, x.causal, scale=x.scale, enable_gqa=x.gqa
    )[0]


def efficient_serves(x: Inputs) -> bool:
    """Whether `efficient` can run the call, which it can for more calls than torch would give that kernel."""
    (batch, heads, _, width), (_, kv_heads, _, key_width) = x.query.shape, x.key.shape
    grouped = x.gqa and kv_heads and heads % kv_heads == 0
    if not (heads == kv_heads or grouped) or kv_heads != x.value.shape[1] or width != key_width:
        return False
    if not batch == x.key.shape[0] == x.value.shape[0]:
        return False
    # Torch judges the rest: the caller's flags, the GPU and the dtypes.
    query, key, value = (t.new_empty(0, 1, t.shape[2], 8 * _ALIGNMENT) for t in x[:3])
    sample = x._replace(query=query, key=key, value=value, mask=None, gqa=False)
    return torch.backends.cuda.can_use_efficient_attention(sample.params())


def efficient(x: Inputs) -> Tensor:
    (batch, heads, queries, width), (_, kv_heads, keys, value_width) = x.query.shape, x.value.shape
    if width % _ALIGNMENT or value_width % _ALIGNMENT:
        return efficient(_pad_heads(x))[..., :value_width].contiguous()
    query, key, value = (t if t.stride(3) == 1 else t.contiguous() for t in x[:3])
    bias = _additive(x, -torch.inf)
    if bias is not None:
        bias = _align_rows(bias.expand(*bias.shape[:-1], keys)).expand(batch, heads, queries, keys)
    # This kernel wants a key head for every query head.
    folded = heads != kv_heads and queries == 1 and not x.causal
    if folded:
        # A group's single queries become the queries of one head, so that the cache is not copied.
        query = query.reshape(batch, kv_heads, -1, width)
        bias = None if bias is None else torch.unflatten(bias.squeeze(2), 1, (kv_heads, -1))
    elif heads != kv_heads:
        key, value = (t.repeat_interleave(heads // kv_heads, dim=1) for t in (key, value))
    output = torch._scaled_dot_product_efficient_attention(
        query, key, value, bias, x.need_grad, x.dropout, x.causal, scale=x.scale
    )[0]
    return laid_out_for(x, output.reshape(batch, heads, 1, value_width) if folded else output)


def laid_out_for(x: Inputs, output: Tensor) -> Tensor:
    """cuDNN and the math kernel answer a contiguous query contiguously, and callers rely on it to `view`."""
    return output.contiguous() if x.query.is_contiguous() else output


def _pad_heads(x: Inputs) -> Inputs:
    query, key, value = (torch.nn.functional.pad(t, (0, -t.shape[3] % _ALIGNMENT)) for t in x[:3])
    scale = x.query.shape[3] ** -0.5 if x.scale is None else x.scale
    return x._replace(query=query, key=key, value=value, scale=scale)


def _additive(x: Inputs, hidden: float) -> Tensor | None:
    if x.mask is None:
        return None
    if x.mask.dtype is torch.bool:
        return torch.where(x.mask, x.query.new_zeros(()), hidden)
    return x.mask.to(x.query.dtype)


def _align_rows(bias: Tensor) -> Tensor:
    *outer, inner = bias.stride()
    if inner == 1 and not any(step % _ALIGNMENT for step in (*outer, bias.storage_offset())):
        return bias
    keys = bias.shape[-1]
    return torch.nn.functional.pad(bias.contiguous(), (0, _ALIGNMENT - keys % _ALIGNMENT))[..., :keys]
