"""Enters each collective on floats, so that the check can put the ranks' rows together."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ...trace import frames
from ...trace.ledger import Operation
from ..tensors import storage
from . import book
from .book import View

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
_IN_ONE_BUFFER = re.compile("all_gather|reduce_scatter")
# Told, inside a layer that is accounted for as a whole, of the tensor that it is about to sum, or of None.
on_call: list[Callable[[torch.Tensor | None], None]] = []
_depth = 0


@contextlib.contextmanager
def as_one() -> Iterator[bool]:
    """One collective may be built out of others, and out of copies. Gives whether this is the outermost."""
    global _depth
    _depth, book.muted = _depth + 1, book.muted + 1
    try:
        yield _depth == 1
    finally:
        _depth, book.muted = _depth - 1, book.muted - 1


def entered(collective: Callable[..., Any]) -> Callable[..., Any]:
    """For one of torch's, or a method of SGLang's NCCL binding."""
    names, operation = list(inspect.signature(collective).parameters), collective.__name__.lstrip("_")

    @functools.wraps(collective)
    def run(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args, strict=False)) | kwargs
        tensors = storage.on_device(given[name] for name in names if name in given)
        was_blank = bool(tensors) and storage.contents(tensors[0]) is storage.Contents.BLANK
        with as_one() as is_outermost:
            result = collective(*args, **kwargs)
        if tensors and is_outermost:
            group = given["communicator"].group if "communicator" in given else given.get("group")
            members = dist.get_process_group_ranks(group or dist.group.WORLD)
            is_plain = given.get("op", dist.ReduceOp.SUM) == dist.ReduceOp.SUM
            if is_plain and "all_reduce" in operation:
                note(operation, members, tensors[0], storage.on_device([result]) or tensors)
            elif is_plain and _IN_ONE_BUFFER.match(operation) and len(tensors) == 2:
                if was_blank and book.is_open():  # A gather may fill only the start of it.
                    book.fill(View(tensors[0]), "unwritten")
                note(operation, members, tensors[1], tensors[:1], given.get("sizes"))
            else:
                not_followed(tensors)
        return result

    return run


def note(
    operation: str,
    members: Sequence[int],
    source: torch.Tensor,
    outputs: Sequence[torch.Tensor],
    sizes: Sequence[int] | None = None,
) -> None:
    """Call it afterwards. `sizes` are each member's rows, where they are unequal."""
    if not (source.is_floating_point() and all(each.dim() for each in (source, *outputs))):
        return not_followed(outputs)
    kind: Operation = "sum" if "reduce" in operation else "beside" if operation == "beside" else "gather"
    for tell in on_call[-1:]:
        tell(source if kind == "sum" else None)
    given, targets, where, is_muted = View(source), [*map(View, outputs)], frames.where(), bool(book.muted)
    rows = sum(sizes or [given.rows] * len(members)) if kind == "gather" else given.rows
    width = given.width * len(members) if kind == "beside" else given.width
    shares, place = sizes or [rows // len(members)] * len(members), list(members).index(dist.get_rank())
    start, fits = (
        sum(shares[:place]),
        (sum(shares), shares[place]) == (rows, len(outputs[0]) if outputs else 0),
    )

    def rule() -> None:
        assert book.book
        book.book.calls[tuple(members)] += 1
        if is_muted or not book.book.current:
            return
        numbers = book.book.calls[tuple(members)], *members
        entry = book.enter(kind, rows, [given.read(True)], numbers, "", where)
        for target in targets:
            if "scatter" in operation and fits:
                target.write(book.joined(target.rows, [(0, target.rows, entry, start)]))
            elif "scatter" not in operation and rows <= target.rows and target.width == width:
                target.write(entry, 0, rows)
            else:
                target.write(None)

    book.follow(rule, between_passes=True)


def not_followed(tensors: Sequence[torch.Tensor]) -> None:
    for tell in on_call[-1:] if any(each.is_floating_point() for each in tensors) else ():
        tell(None)
    if book.may_matter(tensors):
        book.drop(tensors)
