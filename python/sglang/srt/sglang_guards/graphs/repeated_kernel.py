"""Lets a step's first layer choose FlashInfer's kernel, and calls it for the others with their own tensors.

No position of an argument is assumed. In one step every layer goes through the backend's Python, which shows
the arguments that differ by layer. In later steps the rest, such as the plan, are taken from the first layer.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch


class Layer(NamedTuple):
    replay: Callable[[], None]
    """Of the segment before its attention."""
    attend: Callable[..., Any]
    output: Any
    address: int

    def run(self, batch: Any) -> bool:
        """True if attention wrote straight to the output."""
        self.replay()
        result = self.attend(forward_batch=batch)
        if result.data_ptr() == self.address:
            return True
        self.output.copy_(result if result.shape == self.output.shape else result.reshape(self.output.shape))
        return False


class _Launch(NamedTuple):
    kernel: Callable[..., Any]
    args: tuple[Any, ...]


class _Listening:
    """Stands in for a wrapper's compiled module, and notes the calls to it."""

    def __init__(self, module: Any) -> None:
        self._module, self._launches = module, list[_Launch | None]()

    def __getattr__(self, name: str) -> Any:
        kernel = getattr(self._module, name)

        def launch(*args: Any, **kwargs: Any) -> Any:
            self._launches.append(None if kwargs else _Launch(kernel, args))
            return kernel(*args, **kwargs)

        return launch if callable(kernel) else kernel


class RepeatedKernel:
    def __init__(self, wrapper: Any, layers: Sequence[Layer]) -> None:
        self._wrapper, (self._first, *self._others) = wrapper, layers
        self._known: _Launch | None = None  # The first layer's, in the step that was learnt from.
        self._positions: list[int] = []  # Of the arguments that differ by layer.
        self._prepared: list[tuple[Callable[[], None], tuple[Any, ...]]] = []

    def run(self, batch: Any) -> None:
        first = self._listen(self._first, batch)
        if not (first and self._is_as_known(first)):
            self._learn(first, [self._listen(layer, batch) for layer in self._others])
            return
        kernel, shared, in_order = first.kernel, first.args, self._in_order
        for replay, own in self._prepared:
            replay()
            kernel(*in_order(shared + own))

    def _listen(self, one: Layer, batch: Any) -> _Launch | None:
        """None unless the layer's attention came to one launch, which wrote the output."""
        module = self._wrapper._cached_module
        self._wrapper._cached_module = listening = _Listening(module)
        try:
            is_in_place = one.run(batch)
        finally:
            self._wrapper._cached_module = module
        return listening._launches[0] if is_in_place and len(listening._launches) == 1 else None

    def _is_as_known(self, first: _Launch) -> bool:
        known = self._known
        if known is None or first.kernel != known.kernel or len(first.args) != len(known.args):
            return False
        return all(_is_alike(first.args[position], known.args[position]) for position in self._positions)

    def _learn(self, first: _Launch | None, launches: list[_Launch | None]) -> None:
        self._known = None
        if first is None:
            return
        count = len(first.args)
        others = [each.args for each in launches if each and each.kernel == first.kernel]
        if len(others) < len(launches) or any(len(args) != count for args in others):
            return
        self._positions = positions = [
            position
            for position, value in enumerate(first.args)
            if not all(args[position] is value or _is_same_number(args[position], value) for args in others)
        ]
        # Without the rest, which would keep this step's page table alive.
        own = (value if position in positions else None for position, value in enumerate(first.args))
        self._known = _Launch(first.kernel, tuple(own))
        self._in_order = operator.itemgetter(
            *(count + positions.index(each) if each in positions else each for each in range(count))
        )
        self._prepared = [
            (one.replay, tuple(args[position] for position in positions))
            for one, args in zip(self._others, others, strict=True)
        ]


def _is_same_number(a: Any, b: Any) -> bool:
    return type(a) in (int, float) and type(a) is type(b) and bool(a == b)


def _is_alike(a: Any, b: Any) -> bool:
    """Each step makes its views anew."""
    if torch.is_tensor(a) and torch.is_tensor(b):
        return (a.data_ptr(), a.shape, a.stride(), a.dtype) == (b.data_ptr(), b.shape, b.stride(), b.dtype)
    return a is b or _is_same_number(a, b)
