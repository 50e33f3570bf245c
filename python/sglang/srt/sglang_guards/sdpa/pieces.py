"""Keeps a stand-in to about the memory that cuDNN needs, by making a large call in pieces.

cuDNN reads masks and grouped heads where they lie, and writes its result in any layout. The efficient kernel
needs copies for that, and the math kernel also keeps every score.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from torch import Tensor

from . import kernels, layout, machine
from .kernels import Inputs, Kernel

SPARE_BYTES = 16 << 20


class Piece(NamedTuple):
    batch: int
    queries: int
    kv_heads: int
    group: int
    """The query heads for each of those: all, or one."""


class Cut(NamedTuple):
    piece: Piece | None
    """None for the whole call at once."""
    has_room: bool
    """Whether the stand-in is a fair substitute for cuDNN this way."""


def cut(kernel: Kernel, x: Inputs) -> Cut:
    if kernel is kernels.flash:
        return Cut(None, has_room=True)
    piece = whole = _whole(x)
    needed = _extra_bytes(kernel, x, whole)
    if x.shape.is_symbolic:
        return Cut(None, isinstance(needed, int) and needed <= SPARE_BYTES)
    if kernel is kernels.math and machine.is_deterministic():
        piece = piece._replace(batch=1)  # A matrix product's bits depend on its batch.
    while needed > SPARE_BYTES:
        options = ((_extra_bytes(kernel, x, each), each) for each in _smaller(piece, x))
        less, smaller = min(options, key=lambda option: option[0], default=(needed, piece))
        if less > 0.8 * needed:
            break
        needed, piece = less, smaller
    if piece == whole:
        return Cut(None, needed <= SPARE_BYTES)
    # The math kernel is slow in pieces, and autograd would keep the copies of them all.
    return Cut(piece, needed <= SPARE_BYTES and kernel is kernels.efficient and not x.need_grad)


def run(kernel: Kernel, x: Inputs, piece: Piece | None) -> Tensor:
    """The result lies in memory as cuDNN's would."""
    if piece is None:
        return layout.as_by_cudnn(x.query, kernel(x))
    whole, result = _whole(x), layout.empty_result(x.query, x.value.shape[3])
    mask = None if x.mask is None else x.mask.expand(*x.query.shape[:3], x.key.shape[2])
    for sample, query, kv_head, member in itertools.product(*_starts(x, piece)):
        samples, last = slice(sample, sample + piece.batch), kv_head + piece.kv_heads
        heads = slice(kv_head * whole.group + member, last * whole.group, whole.group // piece.group)
        rows = samples, heads, slice(query, query + piece.queries)
        cache = samples, slice(None) if piece.kv_heads == whole.kv_heads else slice(kv_head, last)
        inputs = x.query[rows], x.key[cache], x.value[cache], None if mask is None else mask[rows]
        result[rows] = kernel(Inputs(*inputs, *x[4:]))
    return result


def count(x: Inputs, piece: Piece | None) -> int:
    return 1 if piece is None else math.prod(map(len, _starts(x, piece)))


def _starts(x: Inputs, piece: Piece) -> list[range]:
    return [range(0, size, step) for size, step in zip(_whole(x), piece, strict=True)]


def _whole(x: Inputs) -> Piece:
    (batch, heads, queries, _), kv_heads = x.query.shape, x.key.shape[1]
    return Piece(batch, queries, kv_heads, heads // kv_heads)


def _smaller(piece: Piece, x: Inputs) -> list[Piece]:
    found = [piece._replace(batch=-(-piece.batch // 2))]
    if not x.causal:  # Torch's kernels count a causal call's queries from the first key.
        found.append(piece._replace(queries=-(-piece.queries // 2)))
    if x.key.shape[1] == x.value.shape[1]:
        found += [piece._replace(kv_heads=-(-piece.kv_heads // 2)), piece._replace(group=1)]
    return found


def _extra_bytes(kernel: Kernel, x: Inputs, piece: Piece) -> int:
    """What a piece takes beyond cuDNN's needs for the whole call."""
    (_, _, keys, width), value_width = x.key.shape, x.value.shape[3]
    heads, queries = piece.batch * piece.kv_heads * piece.group, piece.queries
    if kernel is kernels.math:  # It holds several copies of everything, in FP32.
        return heads * (16 * queries * keys + 8 * (queries + keys) * (width + value_width))

    elements, output = 0, heads * queries * value_width
    if piece.group > 1 and not kernels.folds_groups(queries, x.causal):
        elements += heads * keys * (width + value_width)
    if piece != _whole(x) or not layout.is_token_major(x.query):
        elements += output
    if value_width > 128:
        elements += 2 * output  # Sums that wide are kept in memory, in FP32.
    if x.mask is not None and kernels.copies_more_of_the_mask(x.mask, keys):
        steps = x.mask.expand(*x.query.shape[:3], keys).stride()
        sizes = piece.batch, piece.kv_heads * piece.group, queries
        elements += keys * math.prod(size for size, step in zip(sizes, steps, strict=False) if step)
    return elements * x.query.itemsize
