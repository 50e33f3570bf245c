"""FlashInfer's two attention backends, on a batch that has more rows than their plan.

Only the query is cut. Keys and values go to the cache whole, as the cache locations are padded too, and
FlashInfer reads no more of them than it planned.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Place, before

if TYPE_CHECKING:
    import torch


def cut_extend_query(q: torch.Tensor, forward_batch: Any) -> None:
    from .flashinfer_rows import extend_pad_rows

    if pad_rows := extend_pad_rows(q, forward_batch):
        q = q[:-pad_rows]


def pad_output(o: Any, pad_rows: int) -> None:
    from .flashinfer_rows import restore_pad_rows

    o = restore_pad_rows(o, pad_rows)


def method_edits(
    path: str, name: str, params: str, *changes: tuple[Callable[..., None], Place]
) -> list[Edit]:
    params = f"self q k v layer forward_batch {params}"
    return [Edit(path, (name,), params, code, at=place) for code, place in changes]


EXTEND_START = before("logits_soft_cap = _")
END = before("return o.view(...)")


ROWS_REFUSED = (
    r"q\.shape\[0\]|qo_indptr|batch size|does not match|planned query shape|q implies q_len_per_req"
)
