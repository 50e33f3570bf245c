"""What a cuDNN plan costs and what it saves, in seconds. `scripts/bench_sdpa_kernels.py` checks them.

These are estimates from sizes, for Hopper: timing each call would mean waiting for the GPU.
"""

from __future__ import annotations

from typing import NamedTuple

EXACT_PLAN = 0.05
# It costs about 0.07. Mixed lengths may be a short burst, which this keeps within a few percent of flash.
SHARED_PLAN = 0.25

# Seconds saved for each floating-point operation.
_OVER = {"flash": 1.0e-15, "efficient": 7.5e-15, "math": 60e-15}
# The efficient kernel walks the keys one block after another, however few the queries.
_OVER_EFFICIENT_PER_KEY = 35e-9
_LAUNCH = 10e-6
_SHARED_LAUNCH = 8e-6
_MASKING = 0.3e-15
_TILE = 128
_COPY_PER_ELEMENT = 2e-12

_MOST_MATH_ELEMENTS = 1 << 24  # 64 MiB in FP32

# Up to this many query elements times keys, `saving` over flash is nil.
SMALL = int(_LAUNCH / _OVER["flash"] / 4)


class Shape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    width: int
    value_width: int
    causal: bool

    def __str__(self) -> str:
        return f"{self.batch} x {self.heads} heads x {self.queries} queries x {self.keys} keys"


def saving(shape: Shape, rival: str) -> float:
    """How much sooner a call ends on its own cuDNN plan than on the rival backend."""
    walk = 0.0 if rival == "flash" else shape.keys * _OVER_EFFICIENT_PER_KEY
    return max(_operations(shape) * _OVER[rival], walk) - _LAUNCH


def sharing_overhead(shape: Shape, copied_elements: int) -> float:
    """How much later a call ends on a shared plan than on its own."""
    # A plan that knows its last tile to be full need not mask it.
    masking = 0.0 if shape.keys % _TILE else _operations(shape) * _MASKING
    return _SHARED_LAUNCH + masking + copied_elements * _COPY_PER_ELEMENT


def math_fits(shape: Shape) -> bool:
    """That kernel keeps every score, and a key and a value for each query head. cuDNN keeps neither."""
    per_key = shape.queries + shape.width + shape.value_width
    return shape.batch * shape.heads * shape.keys * per_key <= _MOST_MATH_ELEMENTS


def _operations(shape: Shape) -> float:
    batch, heads, _, queries, keys, width, value_width, causal = shape
    # A causal mask is aligned with the first key, so later keys are never read.
    read = min(keys, queries) / 2 if causal else keys
    return 2 * batch * heads * queries * read * (width + value_width)
