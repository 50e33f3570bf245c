"""The least shared memory that a TileLang kernel needs, from the buffers that its source declares."""

import functools
import math
from typing import Any


@functools.cache
def least_bytes(prim_func: Any) -> int:
    """The compiler lets buffers share room, but not two that one loop uses. Pipelining only adds to it."""
    from tilelang import tvm

    walk = (getattr(tvm, "tirx", None) or tvm.tir).stmt_functor.post_order_visit
    loops: list[Any] = []
    walk(prim_func.body, lambda node: loops.append(node) if _is_a_loop_in_time(node) else None)

    def used_in(loop: Any) -> int:
        buffers: list[Any] = []
        walk(loop.body, lambda node: buffers.append(getattr(node, "buffer", None)))
        shared = (each for each in buffers if each is not None and each.scope().startswith("shared"))
        return sum({each.data: _bytes(each) for each in shared}.values())

    return max(map(used_in, loops), default=0)


def _is_a_loop_in_time(node: Any) -> bool:
    return type(node).__name__ == "For" and node.thread_binding is None


def _bytes(buffer: Any) -> int:
    elements = math.prod(getattr(size, "value", 0) for size in buffer.shape)
    return int(elements * buffer.dtype.bits * buffer.dtype.lanes // 8)
