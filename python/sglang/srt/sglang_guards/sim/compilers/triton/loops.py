"""Runs many turns of a loop as one, where they cannot depend on each other.

Metadata kernels fill each row of a million-token table in hundreds of small turns.
"""

import ast
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .pointers import journal
from .values import Block, launch

_MOST_ELEMENTS = 1 << 17


class Range:
    """A kernel's `range`, whose counter is a kernel's value."""

    def __init__(self, first: Block, step: Any, turns: int) -> None:
        self._first, self._step, self._turns = first, step, turns

    def __iter__(self) -> Iterator[Block]:
        return (self._first + turn * self._step for turn in range(self._turns))

    def in_bulk(self) -> Iterator[Block]:
        """For a loop that `keeps_to_itself`. Its first turn runs alone, and shows what all will do."""
        singly, start, launch.is_elementwise = iter(self), len(journal.accesses), True
        if self._turns:
            yield next(singly)
        accesses = journal.accesses[start:]
        if not (accesses and launch.is_elementwise and _are_apart(accesses)):
            yield from singly
            launch.is_elementwise = False
            return
        # The turns get an axis of their own, in front of every block's.
        axes = max(len(access.shape) for access in accesses) - 1
        most = min(launch.most_elements, _MOST_ELEMENTS)
        at_once = max(1, int(most // max(1, *(math.prod(access.shape) for access in accesses))))
        for turn in range(1, self._turns, at_once):
            turns = np.arange(turn, min(turn + at_once, self._turns), dtype=np.int32)
            yield (
                self._first
                + Block(turns.astype(self._first.data.dtype).reshape(1, -1, *[1] * axes)) * self._step
            )
            journal.accesses += accesses * (len(turns) - 1)
        launch.is_elementwise = False  # For a loop around this one.


def _are_apart(accesses: list[Any]) -> bool:
    """Memory that one statement writes, no other touches. A turn that was not worked out shows nothing."""
    return all(access.argument and access.shape for access in accesses) and not any(
        access.verb == "writes" and place != other_place and access.argument.overlaps(other.argument)
        for place, access in enumerate(accesses)
        for other_place, other in enumerate(accesses)
    )


def keeps_to_itself(loop: ast.For, kernel: ast.FunctionDef) -> bool:
    """No variable that it sets is known outside it. Then no turn can hand a value on to the next, either."""
    within = {node for part in (loop.target, *loop.body) for node in ast.walk(part)}
    own = {node.id for node in within if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    outside = [node for node in ast.walk(kernel) if node not in within]
    parameters = {node.arg for node in outside if isinstance(node, ast.arg)}
    return own.isdisjoint(parameters | {node.id for node in outside if isinstance(node, ast.Name)})


def in_bulk(turns: Any) -> Any:
    return turns.in_bulk() if isinstance(turns, Range) else turns
