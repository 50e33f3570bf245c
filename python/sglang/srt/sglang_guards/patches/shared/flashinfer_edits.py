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
    # FlashInfer takes only the rows that it planned, without DP attention's pads.
    pad_rows = 0
    if forward_batch._original_num_tokens is not None:
        if forward_batch.forward_mode.is_target_verify():
            planned_rows = forward_batch.batch_size * forward_batch.spec_info.num_tokens_per_req
        elif forward_batch.needs_forward_metadata_init():
            planned_rows = sum(forward_batch.extend_seq_lens_cpu)
        else:
            # A draft model plans before its batch is padded.
            planned_rows = forward_batch._original_num_tokens
        pad_rows = max(q.shape[0] - planned_rows, 0)
    if pad_rows:
        q = q[:-pad_rows]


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
