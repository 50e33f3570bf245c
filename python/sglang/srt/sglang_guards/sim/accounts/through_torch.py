"""What torch's operators do to the accounts of rows."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ...trace import frames
from ..pad_rows import through_torch as operators
from ..tensors import storage
from . import book
from .book import View

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
# Picking more rows than this is a permutation for the experts or the like, which is not followed.
_MOST_PICKED = 256


def install() -> None:
    torch.Tensor.repeat = functools.wraps(repeat := torch.Tensor.repeat)(  # type: ignore[method-assign,assignment]
        lambda tensor, *args, **kwargs: _repeat(repeat, tensor, *args, **kwargs)
    )


def _repeat(repeat: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Torch makes this one by a copy between views that have no axis of rows."""
    result = repeat(tensor, *args, **kwargs)
    if tensor.is_cuda and tensor.dim() == result.dim() > 1 and book.may_matter([tensor]):
        book.move(View(tensor), View(result))
    return result


def after(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
    name, results, given = op.overloadpacket.__name__, storage.on_device([result]), storage.on_device(args)
    if not (results and results[0].is_floating_point() and results[0].dim() > 1 and given):
        return book.drop(results) if op._schema.is_mutable or op._overloadname == "out" else None
    outputs = [*map(View, results)]
    alike = [View(each) for each in given if each.dim() == results[0].dim() and len(each) == len(results[0])]
    if name in operators.PRODUCTS:
        book.row_by_row("part", [View(args[operators.PRODUCTS[name]])], outputs, "a matrix product")
    elif factors := _factors(name.rstrip("_"), args, kwargs, len(alike)):
        book.row_by_row("add", alike, outputs, numbers=factors)
    elif name in operators.ALONG_AN_AXIS and op._overloadname != "other":
        book.row_by_row("blend", [View(given[0])] * (0 not in operators.axes(op, args, kwargs)), outputs)
    elif name == "cat" and (args[1] if args[1:] else 0) % results[0].dim() == 0:
        _stack([*map(View, given)], outputs[0])
    elif torch.Tag.pointwise in op.tags or name in ("cat", *operators.LIKE_POINTWISE):
        book.row_by_row("blend", alike, outputs)
    elif name in ("index", "index_select") and (index := operators.row_index(name, args)) is not None:
        _pick(View(args[0]), index, outputs[0])
    else:
        book.drop(results)


def _factors(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], count: int) -> list[float]:
    """For a weighted sum of the `count` arguments that have rows."""
    if name == "add" and count == 2:
        return [1, kwargs.get("alpha", 1)]
    other = args[1] if name in ("mul", "div") and count == 1 and not kwargs.get("rounding_mode") else None
    if isinstance(other, torch.Tensor) and not other.is_cuda and not other.dim():
        other = other.item()
    return [other if name == "mul" else 1 / other] if isinstance(other, (int, float)) and other else []


def copy(target: torch.Tensor, source: torch.Tensor) -> None:
    if book.may_matter(storage.on_device([target, source])):
        if source.is_cuda and source.dim() == target.dim():
            book.move(View(source), View(target))
        else:
            book.drop([target])


def fill(target: torch.Tensor, value: Any) -> None:
    if value == 0 and target.is_floating_point() and target.dim() > 1 and book.is_open():
        book.fill(View(target), "zeros")
    elif book.may_matter([target]):
        book.drop([target])


def _stack(parts: list[View], output: View) -> None:
    def rule() -> None:
        pieces, start = list[book.Piece](), 0
        for part in parts:
            pieces += [(start + first, start + end, *source) for first, end, *source in part.pieces()]  # type: ignore[misc]
            start += part.rows
        output.write(book.joined(output.rows, pieces))

    book.follow(rule)


def _pick(table: View, index: torch.Tensor, output: View) -> None:
    where = frames.where()

    def rule() -> None:
        is_known = not index.is_cuda or storage.contents(index) is not storage.Contents.MADE_UP
        if not (is_known and len(index) <= _MOST_PICKED and table.pieces()):
            return output.write(None)
        source, wanted = table.read(), storage.host_view(index).tolist()
        pieces = [(row, row + 1, source, number % table.rows) for row, number in enumerate(wanted)]
        output.write(book.joined(output.rows, pieces, where))

    book.follow(rule)
