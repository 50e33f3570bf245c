"""DeepSeek-V3.2's sparse attention on FlashMLA, which is Hopper's default for an FP8 cache."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Fault, Patch, before, original, replace
from ...patching.upstream_fixes import has
from ..shared.dsa_edits import in_extend, in_extend_and_decode

if TYPE_CHECKING:
    import torch

_CALL = "self._forward_flashmla_kv(..., q_all=q_all, page_table_1=page_table_1)"
_FIXED = has("self._forward_flashmla_kv(..., forward_batch=_)")


def schedule_the_prompts_rows(self: Any, q_all: Any, metadata: Any) -> None:
    import dataclasses

    # A prefill graph gives attention the prompts' rows alone, though the pad rows were scheduled too.
    if len(q_all) == len(metadata.dsa_seqlens_expanded) < len(metadata.dsa_cache_seqlens_int32):
        prompt_lengths = metadata.dsa_cache_seqlens_int32[: len(q_all)]
        metadata = dataclasses.replace(
            metadata,
            dsa_cache_seqlens_int32=prompt_lengths,
            flashmla_metadata=self._compute_flashmla_metadata(cache_seqlens=prompt_lengths, seq_len_q=1),
        )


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
    models="DeepSeek-V3.2, GLM-5",
    title="Leave pad rows out of DSA's FlashMLA call",
    reason="With an FP8 cache, DSA dies when an eager draft step, or a prefill in a graph, is padded.",
    cause=(
        "A draft step schedules FlashMLA's splits before DP attention pads the batch. The query then has"
        " more rows than `num_splits` was made for. In a prefill graph it has fewer: the schedule counts the"
        " pad rows, and the graph cuts them off the query."
    ),
    edits=(
        in_extend(schedule_the_prompts_rows, before(_CALL), _FIXED),
        *in_extend_and_decode(leave_out_pad_rows, replace(_CALL), _FIXED),
    ),
    fixed_in="1.0.1",
    mends=Fault("num_splits must have shape", steps=("padded-busy",)),
)
