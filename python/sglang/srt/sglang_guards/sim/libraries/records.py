"""What compiled code does that its caller can see: the results it allocates, and the arguments it refuses.

A kernel that only writes into its arguments needs no record.
"""

import fnmatch
import functools
from collections.abc import Callable, Container, Sequence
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


class Build(NamedTuple):
    majors: tuple[int, ...]
    refusal: str
    source: str


# By pattern of `library.module.export`. The first record that fits counts, and every build.
RECORDS: dict[str, Record] = {}
BUILT_FOR: dict[str, Build] = {}
_NO_IMAGE = "no kernel image is available for execution on the device"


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


def require(holds: object, words: str, seen: str = "") -> None:
    """`words` are the library's own wherever it has some, so that they can be searched for."""
    if not holds:
        raise gaps.DeviceError(f"{words} [{seen}]" if seen else words)


def require_length(tensor: torch.Tensor | None, length: int, words: str) -> None:
    if tensor is not None and len(tensor) != length:
        raise gaps.DeviceError(f"{words} [it is {len(tensor)} long, not {length}]")


def require_card(majors: Container[int], refusal: str) -> None:
    """For a kernel that is built for some families of cards."""
    major, minor = torch.cuda.get_device_capability()
    require(major in majors, f"{refusal}; this card is SM {major}.{minor}")


def built_for(patterns: str, majors: tuple[int, ...], source: str, refusal: str = _NO_IMAGE) -> None:
    """States on which families of cards these kernels run, whether or not they have a record."""
    BUILT_FOR.update(dict.fromkeys(patterns.split(), Build(majors, refusal, source)))


@functools.cache
def _builds(name: str) -> list[Build]:
    return [build for pattern, build in BUILT_FOR.items() if fnmatch.fnmatchcase(name, pattern)]


def row_wise(patterns: str, source: str, *others: int, words: Sequence[str] = ()) -> None:
    """Records a kernel with a block for each row of its first argument, which `others` (positions) match."""
    told = words or [f"argument {position + 1} must have the rows of the first" for position in others]

    def check(*args: Any, **kwargs: Any) -> None:
        for position, refusal in zip(others, told, strict=True):
            require_length(args[position], len(args[0]), refusal)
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
        try:
            for build in _builds(name) if tensors else ():
                require_card(build.majors, build.refusal)
            if pattern := pattern_for(name):
                result = RECORDS[pattern].function(*args, **kwargs)
        except gaps.DeviceError as error:
            raise gaps.DeviceError(f"{name} refuses its arguments: {error}") from None
        kernel_calls.opaque(name, (*args, *kwargs.values()), result=result)
        return result
