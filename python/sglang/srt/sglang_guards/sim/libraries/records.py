"""What compiled code does that its caller can see: the results it allocates, and the arguments it refuses.

A kernel that only writes into its arguments needs no record.
"""

import fnmatch
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from ...trace import launches
from .. import gaps
from ..tensors import kernel_calls, storage

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Record(NamedTuple):
    function: Callable[..., Any]
    source: str
    """Where the library's own source says so."""


# By pattern of `library.module.export`. The first that fits counts.
RECORDS: dict[str, Record] = {}


def record(patterns: str, source: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        RECORDS.update(dict.fromkeys(patterns.split(), Record(function, source)))
        return function

    return register


def answer(patterns: str, value: Any, source: str) -> None:
    """Records a function whose result does not depend on its arguments."""
    record(patterns, source)(lambda *args, **kwargs: value)


@functools.cache
def pattern_for(name: str) -> str | None:
    return next((pattern for pattern in RECORDS if fnmatch.fnmatchcase(name, pattern)), None)


def require(holds: object, rule: str) -> None:
    if not holds:
        raise gaps.DeviceError(rule)


def require_card(major: int, refusal: str) -> None:
    """For a kernel that is built for one family of cards."""
    require(torch.cuda.get_device_capability()[0] == major, refusal)


def require_rows(rows: int, **tensors: torch.Tensor | None) -> None:
    for name, tensor in tensors.items():
        require(tensor is None or len(tensor) == rows, f"{name} must have {rows} rows, as the first has")


def row_wise(patterns: str, source: str, *others: int) -> None:
    """Records a kernel with a block for each row of its first argument, which `others` (positions) match."""

    def check(*args: Any, **kwargs: Any) -> None:
        require_rows(len(args[0]), **{f"argument {position + 1}": args[position] for position in others})
        require(len(args[0]), "CUDA cannot launch it on no rows")

    record(patterns, source)(check)


class Kernel:
    """One export of a compiled module."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self.default = self  # As in torch.ops.library.name.default

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name, tensors = self.__name__, storage.on_device((*args, *kwargs.values()))
        if tensors:
            launches.report("library", name, tensors)
        result = gaps.Unknown(name)
        if pattern := pattern_for(name):
            try:
                result = RECORDS[pattern].function(*args, **kwargs)
            except gaps.DeviceError as error:
                raise gaps.DeviceError(f"{name} refuses its arguments: {error}") from None
        kernel_calls.opaque(name, (*args, *kwargs.values()), result=result)
        return result
