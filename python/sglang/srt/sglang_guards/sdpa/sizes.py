"""Which calls are large enough to gain from which kernel. `scripts/bench_sdpa_kernels.py` measures this.

A call's *work* is the elements of its query times its keys.
"""

from __future__ import annotations

from typing import NamedTuple

# Flash ends such a call within 0.2 ms. The CPU needs longer for the rest of a tower's layer, so a faster
# kernel would gain nothing, and its slower launch would count.
SMALL = 14_000_000_000

# The work over which cuDNN wins back the time that it takes to build a plan, by the kernel that it replaces.
_WORTH_A_PLAN = {"flash": 15 * 10**12, "efficient": 3 * 10**12, "math": 3 * 10**11}
# A model makes the same call in each layer: about this many times, and seldom more than twice as many.
_LAYERS = 32
_TILE = 128  # Kernels take a head's queries this many at a time,
_PROCESSORS = 128  # and a GPU has about this many processors to give a tile each.
# The efficient kernel takes as long over a query with fewer elements, since most of the GPU is then idle.
_LEAST_ELEMENTS = 1 << 20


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
    """Given that it is not small. A short sequence would waste its tiles, which are larger than flash's."""
    return shape.queries > 2 * _TILE and _fills_the_gpu(shape)


def pays_for_a_plan(shape: Shape, stand_in: str, pieces: int, calls: int) -> bool:
    """Whether cuDNN should take a shape that has had this many calls, each in so many pieces."""
    if stand_in == "flash" and not _fills_the_gpu(shape):
        return False
    work, worth = shape.work, _WORTH_A_PLAN[stand_in]
    if stand_in == "efficient":
        work = max(work, pieces * _LEAST_ELEMENTS * shape.keys)
    # A shape that outlives its pass through the model is taken to come at least twice as often again.
    has_recurred = 2 * work * calls >= worth
    if shape.queries == 1:  # Until many steps have had one length, the cache is taken to grow.
        return has_recurred and calls > _LAYERS * _LAYERS
    return work * _LAYERS >= worth or (has_recurred and calls > 2 * _LAYERS)


def _fills_the_gpu(shape: Shape) -> bool:
    """Where the queries do not, flash is the fastest kernel, as it also splits the keys."""
    return shape.batch * shape.heads * -(-shape.queries // _TILE) >= _PROCESSORS
