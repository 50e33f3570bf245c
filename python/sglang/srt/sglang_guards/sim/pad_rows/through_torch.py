"""Which rows of a torch operator's result come from which rows of its arguments."""

from typing import Any

import torch

from ...trace import frames
from ..device import graphs
from ..tensors import storage
from . import marks
from .marks import Mark, Rows

PRODUCTS = {"mm": 0, "addmm": 1, "_scaled_mm": 0, "_int_mm": 0}  # The position of the matrix with the rows.
# They work along the axis that `dim` names, or along all of them.
ALONG_AN_AXIS = {
    *("sum", "mean", "amax", "amin", "max", "min", "argmax", "argmin", "var", "linalg_vector_norm", "prod"),
    *("_softmax", "_log_softmax", "topk", "sort", "cumsum", "any", "all"),
}
LIKE_POINTWISE = {"masked_fill_", "native_layer_norm", "_fused_rms_norm", "where", "clamp_", "clone"}
_COUNTING = {"bincount": 0, "histc": 0, "scatter_add_": 2, "scatter_add": 2}


def after(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[torch.Tensor], result: Any
) -> None:
    name, results = op.overloadpacket.__name__, storage.on_device([result])
    label, first = f"torch.{name}", args[0] if args else None
    outputs = [Rows(each) for each in results]
    given = storage.on_device(args)
    if name in PRODUCTS:
        marks.row_by_row(label, [Rows(args[PRODUCTS[name]])], outputs)
    elif name in ALONG_AN_AXIS and op._overloadname != "other" and given and results:
        if 0 not in axes(op, args, kwargs):
            marks.row_by_row(label, [Rows(given[0])], outputs)
        elif results[0].is_floating_point() and results[0].numel() < given[0].numel():
            marks.across_rows(label, Rows(given[0]), "one value")
    elif results and (torch.Tag.pointwise in op.tags or name in LIKE_POINTWISE):
        marks.row_by_row(label, [Rows(each) for each in given if each.dim() == results[0].dim()], outputs)
    elif name == "cat" and results:
        _concatenate(given, results[0], args[1] if args[1:] else 0)
    elif (
        name in ("index", "index_select")
        and (index := row_index(name, args)) is not None
        and torch.is_tensor(first)
    ):
        _pick(first, index, results[0])
    else:
        if name in _COUNTING and torch.is_tensor(counted := args[_COUNTING[name]]):
            marks.across_rows(label, Rows(counted), "a count")
        marks.not_followed(label, [Rows(each) for each in tensors], outputs)


def copy(target: torch.Tensor, source: torch.Tensor | None) -> None:
    """Call before the write. Without a source, the target is filled with a constant."""
    is_first = target.is_floating_point() and storage.contents(target) is storage.Contents.BLANK
    if (
        is_first
        and target.numel()
        and (marks.step or graphs.is_capturing())
        and not storage.fills_block(target)
    ):
        rows, size = Rows(target), target.untyped_storage().nbytes()
        mark = Mark("a partial copy", frames.where())
        marks.follow(lambda where: rows.leave_the_rest_unwritten(size, mark))
    sources = [source] if source is not None and source.is_cuda and source.dim() == target.dim() else []
    if marks.may_matter([target, *sources]):
        marks.row_by_row("torch.copy_", [Rows(each) for each in sources], [Rows(target)])


def axes(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[int]:
    """Those that it works along."""
    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    usual = next((each.default_value for each in op._schema.arguments if each.name == "dim"), None)
    named = given.get("dim", usual)
    listed = [named] if isinstance(named, int) else named or [0]
    return [axis % max(1, args[0].dim()) for axis in listed]


def _concatenate(parts: list[torch.Tensor], result: torch.Tensor, axis: int) -> None:
    inputs, output = [Rows(part) for part in parts], Rows(result)
    if axis % max(1, result.dim()):
        return marks.row_by_row("torch.cat", inputs, [output])
    starts = [sum(map(len, parts[:place])) for place in range(len(parts))]

    def rule(where: str) -> None:
        pairs = zip(starts, inputs, strict=True)
        output.write([(start + a, start + b, mark) for start, rows in pairs for a, b, mark in rows.read()])

    marks.follow(rule)


def row_index(name: str, args: tuple[Any, ...]) -> torch.Tensor | None:
    """The vector of row numbers, if that is all that the call selects by."""
    index = args[2] if name == "index_select" else args[1][0]
    only_rows = args[1] == 0 if name == "index_select" else len(args[1]) == 1
    return index if only_rows and index is not None and index.dim() == 1 and index.itemsize > 1 else None


def _pick(table: torch.Tensor, index: torch.Tensor, result: torch.Tensor) -> None:
    source, numbers, output = Rows(table), Rows(index), Rows(result)

    def rule(where: str) -> None:
        spans, picked = source.read(), numbers.read()
        for _, _, mark in picked:
            if mark.unwritten_by:
                marks.report(f"an index comes from {mark}, so it may lie anywhere", where, is_fault=True)
        if spans and (not index.is_cuda or storage.contents(index) is not storage.Contents.MADE_UP):
            wanted = enumerate(storage.host_view(index).tolist())
            picked += [
                (row, row + 1, mark)
                for row, number in wanted
                for a, b, mark in spans
                if a <= number % source.count < b
            ]
        output.write(picked)

    marks.follow(rule)
