"""cuDNN lays out its result's axes in the order of the query's, and callers rely on that to `view`."""

from __future__ import annotations

import torch
from torch import Tensor


def as_by_cudnn(query: Tensor, output: Tensor) -> Tensor:
    """The output itself if it lies that way, or else a copy."""
    if output.stride() == query.stride() or (is_token_major(query) and is_token_major(output)):
        return output
    order = _axes_in_memory(query, output.shape)
    return _restored(output.permute(order).contiguous(), order)


def empty_result(query: Tensor, width: int) -> Tensor:
    sizes = (*query.shape[:3], width)
    order = _axes_in_memory(query, sizes)
    return _restored(query.new_empty([sizes[axis] for axis in order]), order)


def is_token_major(tensor: Tensor) -> bool:
    """Whether it lies token after token, as a projection leaves it."""
    batch, head, token, _ = tensor.stride()
    return token > head > 0 and (batch > token or tensor.shape[0] == 1)


def _restored(in_order: Tensor, order: list[int]) -> Tensor:
    return in_order.permute([order.index(axis) for axis in range(4)])


def _axes_in_memory(query: Tensor, sizes: tuple[int, ...]) -> list[int]:
    """Outermost first. See `alloc_with_matching_layout` in torch's sdp_utils.h."""
    if query.is_contiguous():
        return [0, 1, 2, 3]
    batch, head, token, _ = steps = query.stride()
    if sizes == query.shape and not (0 not in steps and batch != head != token != batch):
        steps = torch.empty_like(query, device="meta").stride()  # It knows how torch settles a tie.
    # An axis of one element may have any stride, even the innermost's.
    return [*sorted(range(3), key=lambda axis: steps[axis] or torch.inf)[::-1], 3]
