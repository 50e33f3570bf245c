"""Which rows of a compiled kernel's outputs come from which rows of its inputs."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch

from ...trace import frames
from ..tensors import storage
from . import marks
from .marks import Mark, Rows

# Kernels of these kinds make each token's output from that token's input.
_ROW_BY_ROW = re.compile(
    "norm|gemm|matmul|_mm|linear|quant|silu|gelu|relu|swiglu|activation|act_and_mul|rope|rotary|hc_|sinkhorn"
    "|all_?reduce|attention|attn|mla|batch_prefill|batch_decode|concat|gate|gating|topk|router|embed|add|sigmoid"
)
_ONE_SCALE = re.compile("per_tensor")


@functools.cache
def is_row_by_row(name: str) -> bool:
    return _ROW_BY_ROW.search(name.lower()) is not None


def after(name: str, tensors: list[torch.Tensor], outputs: list[torch.Tensor], exact: bool) -> None:
    """Unless the `outputs` are `exact`, the kernel may write any of its other tensors too."""
    inputs = [each for each in tensors if all(each is not output for output in outputs)]
    if not exact:
        _may_be_written(inputs)
    if _ONE_SCALE.search(name) and any(each.numel() == 1 and each.is_floating_point() for each in outputs):
        marks.across_rows(name, Rows(tensors[0]), "one quantisation scale")
    if not is_row_by_row(name):
        return marks.not_followed(name, [*map(Rows, inputs)], [*map(Rows, outputs)])
    # In [a, a, width] either axis may be the tokens'.
    unclear = [each for each in outputs if each.dim() > 2 and len(each) == each.shape[1] > 1]
    in_place = [each for each in outputs if exact and storage.contents(each) is not storage.Contents.BLANK]
    _may_be_written(in_place)
    clear = [each for each in outputs if all(each is not other for other in unclear)] or inputs[:1]
    marks.row_by_row(name, [*map(Rows, inputs + in_place)], [*map(Rows, clear)])
    if unclear:
        marks.not_followed(name, [], [*map(Rows, unclear)])


def _may_be_written(tensors: list[torch.Tensor]) -> None:
    views = [*map(Rows, tensors)]

    def rule(where: str) -> None:
        for rows in filter(Rows.awaits_its_values, views):
            rows.write([])

    marks.follow(rule)


def _is_known(tensor: torch.Tensor) -> bool:
    return storage.contents(tensor) is not storage.Contents.MADE_UP


def _flash_attention(name: str, given: list[Any], result: Any, is_fresh: Callable[[Any], bool]) -> None:
    """It writes the rows of the requests that it is told of. See hopper/flash_api.cpp, `mha_fwd`."""
    starts, query, output = given[7], Rows(given[0]), Rows(result[0])
    leaves_rows = starts is not None and (given[6] is None or is_fresh(given[6]))
    mark = Mark("FlashAttention", frames.where(outside="kernels/"))

    def rule(where: str) -> None:
        written = int(storage.host_view(starts)[-1]) if leaves_rows and _is_known(starts) else output.count
        kept = [(first, min(end, written), each) for first, end, each in query.read()]
        output.write([*kept, (written, output.count, mark)])

    marks.follow(rule)


def _copy_rows(name: str, given: list[Any], result: Any, is_fresh: Callable[[Any], bool]) -> None:
    """DP attention's copy between a rank's rows and the buffer that all ranks share."""
    target, source, offset, count, from_offset = given[:5]
    into, out_of, size = Rows(target), Rows(source), target.untyped_storage().nbytes()
    rest = (
        Mark(name, frames.where(outside="kernels/")) if is_fresh(target) and target.nbytes == size else None
    )

    def rule(where: str) -> None:
        if not (_is_known(offset) and _is_known(count)):
            return into.write([])
        start, rows = (int(storage.host_view(each).flatten()[0]) for each in (offset, count))
        read_at, write_at = (start, 0) if from_offset else (0, start)
        rows = min(rows, into.count - write_at, out_of.count - read_at)
        if rest:
            into.write([(0, into.count, rest)])
        shift = write_at - read_at
        moved = [
            (max(a, read_at) + shift, min(b, read_at + rows) + shift, mark) for a, b, mark in out_of.read()
        ]
        into.write(moved, write_at, write_at + rows)

    marks.follow(rule)


# These can leave rows unwritten, so they are looked at even where nothing is marked yet.
RULES = {
    "sgl_kernel.fwd": _flash_attention,
    "sgl_fa3.fwd": _flash_attention,
    "memcpy_triton_kernel": _copy_rows,
}


def collective(operation: str, tensors: list[torch.Tensor], rank: int, ranks: int) -> None:
    """Each rank follows its own marks. Its peers follow theirs."""
    views = [*map(Rows, tensors)]
    output, source = views[0], views[-1]

    def rule(where: str) -> None:
        spans = source.read()
        if "reduce" in operation and marks.step and source.count == marks.step.gathered_rows:
            for a, b, mark in spans:
                if mark.unwritten_by and any(a < real.stop and real.start < b for real in marks.step.peers):
                    marks.report(f"{mark} are added to another rank's real rows", mark.where, is_fault=True)
        if operation.startswith("all_gather") and output.count == source.count * ranks:
            output.write([(a + rank * source.count, b + rank * source.count, mark) for a, b, mark in spans])
        elif operation.startswith("reduce_scatter") and source.count == output.count * ranks:
            start = rank * output.count
            output.write([(max(a - start, 0), b - start, mark) for a, b, mark in spans])
        elif "all_reduce" in operation:
            output.write(spans)
        else:
            for each in views:
                each.write([])

    marks.follow(rule)
