"""The books of torch's caching allocator, after c10/cuda/CUDACachingAllocator.cpp. No memory is behind them.

It takes segments from the card, cuts blocks from those, and keeps a freed block for the same stream.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

_MIB = 1 << 20
_GRAIN, _MOST_SMALL, _SMALL_SEGMENT = 512, _MIB, 2 * _MIB
_LEAST_OWN_SEGMENT, _SHARED_SEGMENT, _SEGMENT_GRAIN = 10 * _MIB, 20 * _MIB, 2 * _MIB
_Free = list[tuple[int, int, "Block"]]  # By size, then by age.


@dataclass(eq=False, slots=True)
class Block:
    size: int
    pool: _Free
    is_private: bool  # A graph's pool never gives a segment back.
    before: "Block | None" = None
    after: "Block | None" = None
    number: int = 0  # While it is free.

    @property
    def is_a_segment(self) -> bool:
        return not (self.before or self.after)


def _round_up(size: int, grain: int) -> int:
    return size + -size % grain


class Allocator:
    def __init__(self, total: int, is_expandable: bool = False) -> None:
        """Expandable segments give back any free page, so there each block counts as a segment."""
        self.total, self._is_expandable = total, is_expandable
        self.outside = self.allocated = self.reserved = self.in_graphs = 0
        self._spare = 0  # In segments that could be given back.
        self._pools: dict[Hashable, _Free] = defaultdict(list)
        self._numbers = itertools.count(1)

    @property
    def free(self) -> int:
        return self.total - self.outside - self.reserved

    @property
    def needed(self) -> int:
        """Above the total, torch would have run out."""
        return self.outside + self.reserved - self._spare

    def allocate(self, size: int, stream: Hashable = None, graph_pool: Hashable = None) -> Block:
        size = _round_up(size, _GRAIN)
        is_small, is_private = size <= _MOST_SMALL, graph_pool is not None
        pool = self._pools[is_small, stream, graph_pool]
        if (place := bisect.bisect_left(pool, (size,))) < len(pool):
            block = self._take(pool[place][2])
        else:
            block = Block(self._new_segment(size, is_private), pool, is_private)
        if block.size - size > (0 if is_small else _MOST_SMALL):
            rest = Block(block.size - size, pool, is_private, block, block.after)
            if block.after:
                block.after.before = rest
            block.size, block.after = size, rest
            self._put(rest)
        self.allocated += block.size
        return block

    def release(self, block: Block) -> None:
        self.allocated -= block.size
        if block.before and block.before.number:
            block = self._join(self._take(block.before), block)
        if block.after and block.after.number:
            block = self._join(block, self._take(block.after))
        if (
            self._is_expandable
            and block.size > _SHARED_SEGMENT
            and not block.is_private
            and block.is_a_segment
        ):
            self.reserved -= block.size
        else:
            self._put(block)

    def empty_cache(self) -> None:
        for pool in self._pools.values() if self._spare else ():
            for block in [block for *_, block in pool if block.is_a_segment and not block.is_private]:
                self.reserved -= self._take(block).size

    def _new_segment(self, size: int, is_private: bool) -> int:
        shared = _SMALL_SEGMENT if size <= _MOST_SMALL else _SHARED_SEGMENT
        size = shared if size < _LEAST_OWN_SEGMENT else _round_up(size, _SEGMENT_GRAIN)
        if size > self.free:
            self.empty_cache()
        self.reserved += size
        self.in_graphs += size * is_private
        return size

    def _put(self, block: Block) -> None:
        block.number = next(self._numbers)
        bisect.insort(block.pool, (block.size, block.number, block))
        self._spare += block.size * (block.is_a_segment and not block.is_private)

    def _take(self, block: Block) -> Block:
        del block.pool[bisect.bisect_left(block.pool, (block.size, block.number))]
        block.number = 0
        self._spare -= block.size * (block.is_a_segment and not block.is_private)
        return block

    def _join(self, first: Block, second: Block) -> Block:
        first.size, first.after = first.size + second.size, second.after
        if second.after:
            second.after.before = first
        return first
