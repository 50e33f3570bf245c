"""Lists which kernels a stretch of code runs, torch's own operators included. It slows that code down."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from . import events, frames

PASSES_ON = (Exception,)  # What the watched call raises.
_seen: set[tuple[str, str]] = set()


def start_afresh() -> None:
    """A kernel is reported once from each place, until this is called."""
    _seen.clear()


def is_listing() -> bool:
    return _report_launch in events.listeners


def _report(name: str, where: str) -> None:
    if (name, where) not in _seen:
        _seen.add((name, where))
        events.emit(events.Kernel(name, where, frames.in_model()))


def _report_launch(event: events.Event) -> None:
    if isinstance(event, events.Launch):
        _report(event.name, event.where)


class _Operators(TorchDispatchMode):  # type: ignore[no-untyped-call]
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise torch would give up compiling, and other kernels would run.

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and _computes(operator, args[0]):
            # The line that calls a plugin's backend would not do, as piecewise decode has another.
            _report(operator.name(), frames.where(any_backend=True))
        return operator(*args, **kwargs or {})


def _computes(operator: Any, first: Any) -> bool:
    first = first[0] if isinstance(first, (list, tuple)) and first else first
    on_device = isinstance(first, torch.Tensor) and first.is_cuda
    return on_device and not getattr(operator, "is_view", False) and "empty" not in operator.name()


@contextlib.contextmanager
def listed() -> Iterator[None]:
    start_afresh()
    events.listeners.append(_report_launch)
    try:
        with _Operators():  # type: ignore[no-untyped-call]
            yield
    finally:
        events.listeners.remove(_report_launch)
