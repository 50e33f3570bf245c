"""Sorts calls into series: those that differ only in batch and lengths, and fall under the same rule.

This runs on every call, and on a small one the CPU is the limit. So it reads each fact only once.
"""

from __future__ import annotations

from collections.abc import Hashable

import torch
from torch import Tensor

from .kernels import ALIGNMENT, LARGEST_GRID
from .sizes import SMALL


def of(query: Tensor, key: Tensor, value: Tensor) -> Hashable:
    """None for an unusual call."""
    if not type(query) is type(key) is type(value) is Tensor:
        return None
    try:
        batch, heads, queries, width = query.shape
        key_batch, key_heads, keys, key_width = key.shape
        value_batch, value_heads, values, value_width = value.shape
        q0, q1, q2, q3 = query.stride()
        k0, k1, k2, k3 = key.stride()
        v0, v1, v2, v3 = value.stride()
    except (ValueError, RuntimeError):  # Another number of axes, or a nested tensor.
        return None
    index, dtype, size = query.get_device(), query.dtype, batch * heads * queries * width * keys
    starts = query.storage_offset() | key.storage_offset() | value.storage_offset()  # type: ignore[operator]
    if (
        (starts | q0 | q1 | q2 | k0 | k1 | k2 | v0 | v1 | v2 | width) % ALIGNMENT
        or not (size and q3 == k3 == v3 == 1 and keys == values and width == key_width)
        or not batch == key_batch == value_batch <= LARGEST_GRID
        or not key.dtype is value.dtype is dtype
        or not key.get_device() == value.get_device() == index >= 0
        or ((query.requires_grad or key.requires_grad or value.requires_grad) and torch.is_grad_enabled())
    ):
        return None
    lengths = queries == 1, keys == 1, queries == keys, size <= SMALL
    return heads, key_heads, value_heads, width, value_width, dtype, index, lengths


def of_mask(mask: Tensor, query: Tensor, key: Tensor) -> Hashable:
    """None for an unusual one."""
    if type(mask) is not Tensor or mask.is_nested or mask.requires_grad or not 2 <= mask.dim() <= 4:
        return None
    whole = *query.shape[:3], key.shape[2]
    axes = ((size == 1, size == full) for size, full in zip(mask.shape, whole[-mask.dim() :], strict=True))
    return mask.dtype, mask.get_device(), mask.stride(-1) == 1, *axes
