"""Checks indexing into a tensor that is not computed, as torch's own kernels would."""

from collections.abc import Iterator
from typing import Any

import torch

from .. import gaps
from . import shapes, storage

_BY_LIST = {"index", "index_put", "index_put_", "_index_put_impl_"}
_BY_AXIS = {
    name + ending
    for name in ("index_select", "gather", "scatter", "scatter_add", "index_copy", "index_add", "index_fill")
    for ending in ("", "_")
}


def check(operator: str, args: tuple[Any, ...]) -> None:
    if operator in _BY_LIST and operator != "index":
        _check_values(*args[:3])
    for axis, index, wraps in _indices(operator, args):
        is_known = not index.is_cuda or storage.contents(index) in (
            storage.Contents.REAL,
            storage.Contents.ZEROS,
        )
        if is_known and index.numel() and index.dtype in (torch.int32, torch.int64):
            size = args[0].shape[axis]
            for number in map(int, storage.host_view(index).aminmax()):
                if not -size * wraps <= number < size:
                    raise gaps.OutOfRange(
                        f"torch.{operator} is given index {number} for an axis of size {size}"
                    )


def _check_values(table: torch.Tensor, indices: list[torch.Tensor | None], values: torch.Tensor) -> None:
    """Torch's shape rule for such a write does not look at the values. Its kernels do."""
    if not values.dim() or any(each is not None and each.itemsize == 1 for each in indices):
        return  # A mask's values decide how many rows it takes.
    given = tuple(values.shape)
    places = shapes.of_result(torch.ops.aten.index.Tensor, table, indices)
    fits = all(size in (1, room) for size, room in zip(given[::-1], places[::-1], strict=False))
    if not fits or len(given) > len(places):
        raise gaps.DeviceError(
            f"shape mismatch: values of shape {given} are written to places of shape {places}"
        )


def _indices(operator: str, args: tuple[Any, ...]) -> Iterator[tuple[int, torch.Tensor, bool]]:
    """Each with its axis, and whether a negative number counts from the end."""
    if operator in _BY_AXIS and args[0].dim():
        yield args[1], args[2], operator.startswith("index_fill")
    elif operator in _BY_LIST:
        axis = 0
        for index in args[1]:
            if index is not None and axis < args[0].dim():
                yield axis, index, True
            axis += index.dim() if index is not None and index.itemsize == 1 else 1
