"""What follows from the sizes of an attention call alone."""

from __future__ import annotations

from typing import NamedTuple

# In query elements times keys. Flash ends such a call within 0.1 ms, which the CPU needs to launch any rival.
SMALL = 6_000_000_000

_MOST_MATH_ELEMENTS = 1 << 24  # 64 MiB in FP32


class Shape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    width: int
    value_width: int
    causal: bool


def is_small(shape: Shape) -> bool:
    return shape.batch * shape.heads * shape.queries * shape.width * shape.keys <= SMALL


def math_fits(shape: Shape) -> bool:
    """That kernel keeps every score, and a key and a value for each query head. cuDNN keeps neither."""
    per_key = shape.queries + shape.width + shape.value_width
    return shape.batch * shape.heads * shape.keys * per_key <= _MOST_MATH_ELEMENTS
