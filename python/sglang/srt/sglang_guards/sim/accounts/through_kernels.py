"""What compiled kernels do to the accounts of rows. A kernel's name says which kind it is."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import torch

from ...trace import events, frames
from ...trace.ledger import Operation
from ..pad_rows.through_kernels import is_row_by_row
from ..tensors import storage
from . import book, through_collectives
from .book import View

# Unless the trace says whom such a kernel talks to, it is not known whose rows it gives back.
_TALKS = re.compile("all_?reduce|all_?gather|reduce_?scatter|a2a|multimem|_ar_")
_NEEDS_WHOLE_ROWS = re.compile("norm|hc_")
# Given just two tensors with rows, these read both and write both.
_ADDS_IN_PLACE = re.compile("fused_?add_?rmsnorm")
_announced: list[events.Collective] = []


def install() -> None:
    events.listeners.append(_hear)


def _hear(event: events.Event) -> None:
    """A kernel that is a collective is reported just before its launch. These three have no launch."""
    if isinstance(event, events.Collective) and event.library not in ("torch", "pynccl", "DeepEP"):
        _announced[:] = [event]


@functools.cache
def _kind(name: str) -> Operation | None:
    if _TALKS.search(name.lower()) or not is_row_by_row(name):
        return None
    return "whole" if _NEEDS_WHOLE_ROWS.search(name.lower()) else "blend"


def after(
    name: str, values: list[Any], tensors: list[torch.Tensor], outputs: list[torch.Tensor], exact: bool
) -> None:
    """Unless the `outputs` are `exact`, the kernel may write any of its other tensors too."""
    if _announced:
        return _collective(name, _announced.pop(), tensors, outputs)
    if not book.may_matter(tensors):
        return None
    if name == "memcpy_triton_kernel":
        return _copy_rows(*values[:5])
    if not (kind := _kind(name)):
        return book.drop(outputs if exact and not _TALKS.search(name.lower()) else [*tensors, *outputs])
    in_place = _ADDS_IN_PLACE.search(name.lower()) and sum(map(_has_rows, tensors)) == 2
    fresh = [] if in_place else [each for each in tensors if storage.contents(each) is storage.Contents.BLANK]
    given = _with_rows(each for each in tensors if not _is_among(each, fresh))
    book.drop(each for each in outputs if not _has_rows(each))
    if outputs and not in_place:
        return book.row_by_row(kind, given, _with_rows(outputs), name * (kind == "whole"))
    if kind == "whole":
        return book.row_by_row(kind, given, given, name)
    for each in given:  # Which of them it writes is not known, so none gets another's terms.
        book.row_by_row(kind, [each], [each])
    return None


def _has_rows(tensor: torch.Tensor) -> bool:
    """In [a, a, width], either axis may be the tokens'."""
    is_unclear = tensor.dim() > 3 and len(tensor) == tensor.shape[1] > 1
    is_activation = tensor.is_floating_point() and not isinstance(tensor, torch.nn.Parameter)
    return is_activation and tensor.dim() > 1 and not is_unclear


def _with_rows(tensors: Any) -> list[View]:
    return [View(each) for each in tensors if _has_rows(each)]


def _is_among(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    return any(tensor is other for other in others)


def _collective(
    name: str, call: events.Collective, tensors: list[torch.Tensor], outputs: list[torch.Tensor]
) -> None:
    """With equal buffers on all ranks, it sums its first tensor, and may add a residual and a norm."""
    floats = [each for each in tensors if each.is_floating_point()]
    if not (call.elements and floats):
        through_collectives.not_followed([*tensors, *outputs])
    elif not (others := [each for each in floats[1:] if not _is_among(each, outputs)]):
        through_collectives.note("all_reduce", call.members, floats[0], outputs or floats)
    else:
        total = storage.made_up(floats[0])
        through_collectives.note("all_reduce", call.members, floats[0], [total])
        # Of its inputs, it may overwrite the summed one, and the residual.
        if book.is_open():
            book.row_by_row("whole", _with_rows([total, *others]), _with_rows(outputs), name)
            book.drop([floats[0], *others])


def _copy_rows(target: Any, source: Any, offset: Any, count: Any, from_offset: bool) -> None:
    """DP attention's copy between a rank's rows and the buffer that all ranks share."""
    into, out_of, where = View(target), View(source), frames.where(outside=("kernels/",))

    def rule() -> None:
        if storage.any_made_up([offset, count]):
            return into.write(None)
        start, rows = (int(storage.host_view(each).flatten()[0]) for each in (offset, count))
        read_at, write_at = (start, 0) if from_offset else (0, start)
        if (rows := min(rows, into.rows - write_at, out_of.rows - read_at)) > 0:
            into.write(
                book.joined(rows, [(0, rows, out_of.read(True), read_at)], where), write_at, write_at + rows
            )

    book.follow(rule)
