"""What happens where tensors enter a kernel that is not run."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..accounts import through_kernels as accounts
from ..device import graphs
from ..memory import card, saver
from ..pad_rows import marks, through_kernels
from . import draws, entry_checks, storage
from .storage import Contents


def opaque(
    name: str,
    given: Mapping[str, Any] | Sequence[Any],
    outputs: list[torch.Tensor] | None = None,
    result: Any = None,
) -> None:
    """Where the `outputs` are not known, they are taken to be the blank blocks, and integers named so."""
    values = list(given.values() if isinstance(given, Mapping) else given)
    tensors = storage.on_device(values)
    if saver.paused:
        saver.refuse_paused(tensors)
    fresh = [tensor for tensor in tensors if storage.contents(tensor) is Contents.BLANK]
    stale = [each for each in tensors if outputs is None and entry_checks.is_named_as_output(each, given)]
    written = [*(fresh + stale if outputs is None else outputs), *storage.on_device([result])]
    graphs.note_use(tensors)
    if not card.allocator:  # Looking at a caller's variables keeps their tensors alive.
        entry_checks.check(
            name, given, [each for each in tensors if all(each is not other for other in written)], tensors
        )
    if (rule := through_kernels.RULES.get(name)) and (marks.step or graphs.is_capturing()):
        rule(name, values, result, lambda tensor: any(tensor is each for each in fresh))
    elif marks.may_matter(tensors):
        through_kernels.after(name, tensors, written, exact=outputs is not None)
    accounts.after(name, values, tensors, written, exact=outputs is not None)
    draws.after_kernel(name, values, written)
    for tensor in (*fresh, *stale, *(outputs or ())):
        storage.mark(tensor, Contents.MADE_UP)
