"""What a cuDNN plan costs and what it saves, in seconds. `scripts/bench_sdpa_kernels.py` shows the basis.

These are estimates from sizes, for an H100: timing each call would mean waiting for the GPU.
"""

from __future__ import annotations

from typing import NamedTuple

EXACT_PLAN = 0.05
SHARED_PLAN = 0.15

# Seconds saved for each floating-point operation.
_OVER = {"flash": 1.0e-15, "efficient": 7.5e-15, "math": 60e-15}
# The efficient kernel walks the keys one block after another, however few the queries.
_OVER_EFFICIENT_PER_KEY = 35e-9
_LAUNCH = 10e-6
_SHARED_LAUNCH = 5e-6
_COPY_PER_ELEMENT = 2e-12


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
    # A causal mask is aligned with the first key, so later keys are never read.
    keys = min(shape.keys, shape.queries) / 2 if shape.causal else shape.keys
    operations = 2 * shape.batch * shape.heads * shape.queries * keys * (shape.width + shape.value_width)
    walk = 0.0 if rival == "flash" else keys * _OVER_EFFICIENT_PER_KEY
    return max(operations * _OVER[rival], walk) - _LAUNCH


def sharing_overhead(copied_elements: int) -> float:
    """How much later a call ends on a shared plan than on its own."""
    return _SHARED_LAUNCH + copied_elements * _COPY_PER_ELEMENT


def bucket(length: int) -> int:
    """The longest length of the plan that this length shares."""
    return 1 << (length - 1).bit_length()
