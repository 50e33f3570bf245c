"""Says which plan a call needs, and where in memory that plan finds the call's sequences."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from .. import kernels
from ..kernels import Inputs, Layout

LONGEST = 1 << 16  # It costs short calls nothing, and a longer call soon earns a plan of its own.
_SEQUENCE_COUNTS = (16, 64, 256, 1024)
_MOST_ELEMENTS = 1 << 30  # Offsets have 32 bits.
_SHORTEST_MASKED = 2048
_TILE = 256  # A kernel reads the mask in tiles of at most this many queries, whatever their real number.
_SPARE_MASK_ELEMENTS = 1 << 25


class Spec(NamedTuple):
    """All that a plan is built for."""

    dtype: str
    scale: float
    causal: bool
    any_length: bool
    operands: tuple[Layout, ...]
    """Of the query, the key, the value and the output."""
    bias: Layout | None


class MaskCopy(NamedTuple):
    """A plan's strides are fixed, so the mask is copied to where the plan expects its rows."""

    elements: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    mask_strides: tuple[int, ...]


class Fit(NamedTuple):
    """How calls with certain sizes and strides run on a plan."""

    spec: Spec
    mask_copy: MaskCopy | None


def for_this_shape(x: Inputs) -> Fit | None:
    if not _suits_plans(x):
        return None
    bias, copy = None, None
    if (mask := _mask_layout(x)) and _is_read_in_place(x, mask):
        bias = _tidied(*mask)
    elif mask:
        sizes = mask[0]
        bias = sizes, _dense_strides(*sizes[:3], sizes[3] + -sizes[3] % kernels.ALIGNMENT)
        copy = MaskCopy(sizes[0] * bias[1][0], *bias, mask[1])
    return Fit(_spec(x, False, tuple(_tidied(*operand) for operand in _operands(x)), bias), copy)


def for_any_length(x: Inputs) -> Fit | None:
    """Such a plan takes a list of sequences, and reads their lengths and offsets from GPU memory."""
    operands = _operands(x)
    (batch, heads, queries, _), keys = x.query.shape, x.key.shape[2]
    by_head = _has_heads_apart(operands)
    count = next((each for each in _SEQUENCE_COUNTS if each >= batch * (heads if by_head else 1)), None)
    if count is None or not _suits_plans(x) or min(queries, keys) < 2 or max(queries, keys) > LONGEST:
        return None
    if any(strides[2] < sizes[3] or _span(sizes, strides) > _MOST_ELEMENTS for sizes, strides in operands):
        return None

    longest, bias, copy = LONGEST, None, None
    if mask := _mask_layout(x):
        longest = max(_SHORTEST_MASKED, 1 << (max(queries, keys) - 1).bit_length())
        bias, copy = _mask_for_any_length(x, mask, longest, count, by_head)
        if copy.elements > min(_MOST_ELEMENTS, _SPARE_MASK_ELEMENTS + 4 * math.prod(mask[0])):
            return None

    def declared(sizes: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
        if by_head or sizes[1] == 1:
            return (count, 1, longest, sizes[3]), (strides[2], sizes[3], strides[2], 1)
        return (count, sizes[1], longest, sizes[3]), (strides[2], strides[1], strides[2], 1)

    return Fit(_spec(x, True, tuple(declared(*operand) for operand in operands), bias), copy)


def extents(x: Inputs, spec: Spec) -> list[list[int]]:
    """The offsets of the four operands, then the lengths of queries and keys. Spare sequences are empty."""
    operands, count = _operands(x), spec.operands[0][0][0]
    batch, heads = x.query.shape[:2]
    parts = heads if _has_heads_apart(operands) else 1
    rows = []
    for (_, own_heads, length, _), strides in operands:
        # The query heads of a group all start at the same key head.
        head_starts = [head * own_heads // heads * strides[1] for head in range(parts)]
        starts = [item * strides[0] + start for item in range(batch) for start in head_starts]
        rows.append(starts + [starts[-1] + length * strides[2]] * (count + 1 - len(starts)))
    used = batch * parts
    return rows + [[sizes[2]] * used + [0] * (count + 1 - used) for sizes, _ in operands[:2]]


def _suits_plans(x: Inputs) -> bool:
    has_all_keys = x.mask is None or x.mask.shape[-1] == x.key.shape[2]
    return kernels.suits_fused_kernels(x) and x.key.shape[1] == x.value.shape[1] and has_all_keys


def _spec(x: Inputs, any_length: bool, operands: tuple[Layout, ...], bias: Layout | None) -> Spec:
    scale = x.query.shape[3] ** -0.5 if x.scale is None else x.scale
    return Spec(str(x.query.dtype), scale, x.causal, any_length, operands, bias)


def _operands(x: Inputs) -> tuple[Layout, ...]:
    return *((tuple(t.shape), t.stride()) for t in x[:3]), kernels.result_layout(x)


def _has_heads_apart(operands: tuple[Layout, ...]) -> bool:
    """Then the step from head to head changes with the length, and each head has to pass as a sequence."""
    return any(sizes[1] > 1 and not sizes[3] <= strides[1] < strides[2] for sizes, strides in operands)


def _mask_layout(x: Inputs) -> Layout | None:
    """With four axes. Except for the keys', one along which it repeats has size 1 and stride 0."""
    if x.mask is None:
        return None
    *sizes, keys = (1, 1, *x.mask.shape)[-4:]
    *strides, inner = (0, 0, *x.mask.stride())[-4:]
    axes = [
        (size, stride) if size > 1 and stride else (1, 0) for size, stride in zip(sizes, strides, strict=True)
    ]
    return (*(size for size, _ in axes), keys), (*(stride for _, stride in axes), inner)


def _is_read_in_place(x: Inputs, mask: Layout) -> bool:
    assert x.mask is not None
    *outer, inner = mask[1]
    is_aligned = not any(step % kernels.ALIGNMENT for step in (*outer, x.mask.storage_offset()))
    return x.mask.dtype is not torch.bool and inner == 1 and is_aligned


def _mask_for_any_length(
    x: Inputs, mask: Layout, longest: int, count: int, by_head: bool
) -> tuple[Layout, MaskCopy]:
    sizes = mask[0]
    rows = longest if sizes[2] > 1 else 1
    if by_head and sizes[:2] != (1, 1):
        sizes, outer = (*x.query.shape[:2], *sizes[2:]), (count, 1)
    else:
        outer = count if sizes[0] > 1 else 1, sizes[1]
    bias = (*outer, rows, longest), _dense_strides(*outer, rows, longest)
    elements = ((sizes[0] * sizes[1] - 1) * rows + min(rows, sizes[2] + _TILE)) * longest
    return bias, MaskCopy(elements, sizes, _dense_strides(*sizes[:2], rows, longest), mask[1])


def _tidied(sizes: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    """An axis of one element may have any stride in torch, but not in cuDNN."""
    whole = max(size * stride for size, stride in zip(sizes, strides, strict=True) if size > 1 or stride == 1)
    whole += -whole % kernels.ALIGNMENT
    return sizes, (
        *(stride if size > 1 else whole for size, stride in zip(sizes[:3], strides, strict=False)),
        1,
    )


def _dense_strides(*sizes: int) -> tuple[int, ...]:
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(4))


def _span(sizes: tuple[int, ...], strides: tuple[int, ...]) -> int:
    return sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True)) + strides[2]
