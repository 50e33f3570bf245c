"""Runs all the programs of one launch."""

import math
import traceback
from typing import Any

import numpy as np
import torch

from ....trace import events, frames
from ... import gaps
from ...tensors import storage
from ...tensors.storage import Contents
from . import source
from .pointers import Argument, Pointer, journal
from .values import Block, Diverged, NotRun, block, launch

_TYPE_NAMES = {torch.bool: "int1", torch.float8_e4m3fn: "float8e4nv", torch.float8_e5m2: "float8e5"}
# How a line of a kernel fails that uses more of the language than is here.
_UNSUPPORTED = (AttributeError, LookupError, NameError, TypeError, ValueError)


def run(kernel: Any, grid: list[int], given: dict[str, Any], most_elements: float) -> bool:
    """Whether it got to its end. A block of more than `most_elements`, over all programs, is not computed."""
    arguments: list[Argument] = []
    constants = source.constants(kernel)
    values = {
        name: source.constant(value) if name in constants else _as_value(name, value, arguments)
        for name, value in given.items()
    }
    launch.grid, launch.most_elements, journal.accesses = (*grid, 1, 1)[:3], most_elements, []
    groups = [np.arange(math.prod(grid))]
    while groups and groups[-1].size:
        launch.programs, launch.on_a_guess, journal.undo = groups.pop(), False, []
        written = [argument.written for argument in arguments]
        try:
            with np.errstate(all="ignore"):
                source.runnable(kernel)(**values)
        except Diverged as split:
            for memory, places, before in reversed(journal.undo):
                memory[places] = before
            for argument, count in zip(arguments, written, strict=True):
                argument.written = count
            groups += [launch.programs[split.choices == each] for each in np.unique(split.choices)[::-1]]
        except (gaps.DeviceError, gaps.SimulationGap):
            raise
        except Exception as error:
            if not _is_excused(kernel, error):
                raise
            note_unchecked(kernel)
            return False
    for argument in arguments:
        _settle(argument, kernel.fn.__name__)
    return True


def note_unchecked(kernel: Any) -> None:
    events.emit_once(events.AddressesUnchecked(kernel.fn.__name__), kernel.fn.__name__)


def _is_excused(kernel: Any, error: Exception) -> bool:
    """Whether the server may go on without the rest of this kernel. After an error of ours it cannot pass."""
    if isinstance(error, NotRun):
        return True
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    if source.is_of_a_kernel(innermost):
        return isinstance(error, _UNSUPPORTED)
    if not launch.on_a_guess:  # Then it may be on a path that no real launch takes.
        failed = f"{kernel.fn.__name__}, as its own code failed: {type(error).__name__}: {error}"
        events.emit_once(events.Gap(f"the Triton kernel {failed}", frames.where()), kernel.fn.__name__)
    return True


def _as_value(name: str, value: Any, arguments: list[Argument]) -> Any:
    import triton.language as tl

    if isinstance(value, torch.Tensor):
        arguments.append(Argument(name, value))
        element = getattr(tl, _TYPE_NAMES.get(value.dtype, str(value.dtype).removeprefix("torch.")), tl.uint8)
        return Pointer(arguments[-1], element, value.data_ptr(), Block(np.zeros(1, np.int64)))
    if isinstance(value, (list, tuple)):
        return tuple(_as_value(name, item, arguments) for item in value)
    return block(value) if isinstance(value, (int, float)) else source.constant(value)


def _settle(argument: Argument, kernel: str) -> None:
    tensor = argument.tensor
    if argument.spoiled:
        storage.mark(tensor, Contents.MADE_UP)
    elif argument.written:
        tensor.untyped_storage().made_by = kernel  # type: ignore[attr-defined]
        if argument.known or argument.written * tensor.itemsize >= argument.size:
            storage.mark(tensor, Contents.REAL)
