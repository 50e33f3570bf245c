"""Which calls are large enough to gain from which kernel. `scripts/bench_sdpa_kernels.py` measures this.

A call's *work* is the elements of its query times its keys.
"""

from __future__ import annotations

from typing import NamedTuple

# Flash ends such a call within 0.1 ms, which the CPU needs to launch any other kernel.
SMALL = 6_000_000_000

# The work over which cuDNN wins back the time that it takes to build a plan, by the kernel that it replaces.
_WORTH_A_PLAN = {"flash": 15 * 10**12, "efficient": 3 * 10**12, "math": 3 * 10**11}
# A model makes the same call in each layer: about this many times, and seldom more than twice as many.
_LAYERS = 32
_TILE = 128  # Kernels take queries this many at a time.


class Shape(NamedTuple):
    batch: int
    heads: int
    queries: int
    keys: int
    width: int

    @property
    def is_symbolic(self) -> bool:
        """As under `torch.compile`, where comparing a size would tie the graph to the answer."""
        return not isinstance(self.work, int)

    @property
    def work(self) -> int:
        return self.batch * self.heads * self.queries * self.keys * self.width


def suits_flash3(shape: Shape) -> bool:
    """Given that it is not small. Unlike flash, it is never told to split the keys of a few queries."""
    return shape.batch * shape.heads * -(-shape.queries // _TILE) >= 128


def pays_for_a_plan(shape: Shape, stand_in: str, calls: int) -> bool:
    """Whether cuDNN should take a shape that has had this many calls."""
    work = shape.work
    if work * _LAYERS >= _WORTH_A_PLAN[stand_in]:
        return True
    # A shape that outlives one pass through the model is taken to come at least twice as often again.
    return calls > 2 * _LAYERS and 2 * work * calls >= _WORTH_A_PLAN[stand_in]
