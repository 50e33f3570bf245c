"""DeepSeek-V3.2's sparse attention on FlashMLA, which is Hopper's default for an FP8 cache."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Fault, Patch, original, replace
from ...patching.upstream_fixes import has
from ..shared.dsa_edits import in_extend_and_decode

if TYPE_CHECKING:
    import torch


def leave_out_pad_rows(q_all: Any, page_table_1: Any, metadata: Any, forward_batch: Any) -> Any:
    # A draft step's splits are scheduled before its batch is padded. They must still cover every real row.
    scheduled, unscheduled = len(metadata.dsa_cache_seqlens_int32), 0
    if 0 < (forward_batch._original_num_tokens or 0) <= scheduled < len(q_all):
        unscheduled = len(q_all) - scheduled
        q_all, page_table_1 = q_all[:scheduled], page_table_1[:scheduled]

    def with_unscheduled_rows(o: torch.Tensor) -> torch.Tensor:
        return torch.cat([o, o.new_zeros(unscheduled, *o.shape[1:])]) if unscheduled else o

    return with_unscheduled_rows(original())


PATCH = Patch(
    name="dsa-flashmla-padding",
    group="speculation",
    models="DeepSeek-V3.2",
    title="Leave pad rows out of DSA's FlashMLA call in a draft step",
    reason="With an FP8 cache, DeepSeek-V3.2 dies when attention TP pads an eager step of its draft model.",
    cause=(
        "A draft step schedules FlashMLA's splits before DP attention pads the batch. The query then has"
        " more rows than `num_splits` was made for."
    ),
    edits=in_extend_and_decode(
        leave_out_pad_rows,
        replace("self._forward_flashmla_kv(..., q_all=q_all, page_table_1=page_table_1)"),
        fixed=has("self._forward_flashmla_kv(..., forward_batch=_)"),
    ),
    fixed_in="1.0.1",
    mends=Fault("num_splits must have shape", steps=("padded-busy",)),
)
