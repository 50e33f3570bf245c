"""DeepSeek-V3.2's sparse attention on FlashAttention 3, which is Hopper's default."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Fault, Patch, before, by_release, original, replace
from ..shared.dsa_edits import in_extend, in_extend_and_decode

if TYPE_CHECKING:
    import torch
    from sglang.srt.layers.attention.dsa_backend import _apply_q_row_plan, _plan_live_rows, _restore_live_rows

_CALL = "self._forward_fa3(..., q_rope=q_rope, q_nope=q_nope, page_table=page_table_1)"


def plan_the_prompts_rows(q_nope: Any, metadata: Any) -> None:
    import dataclasses

    # A prefill graph gives attention the prompts' rows alone, though the pad rows were planned too.
    if len(q_nope) == len(metadata.dsa_seqlens_expanded) < len(metadata.dsa_cache_seqlens_int32):
        metadata = dataclasses.replace(
            metadata,
            dsa_cache_seqlens_int32=metadata.dsa_cache_seqlens_int32[: len(q_nope)],
            dsa_cu_seqlens_q=metadata.dsa_cu_seqlens_q[: len(q_nope) + 1],
            dsa_cu_seqlens_k=metadata.dsa_cu_seqlens_k[: len(q_nope) + 1],
        )


def on_live_rows(q_rope: Any, q_nope: Any, page_table_1: Any, metadata: Any, forward_batch: Any) -> Any:
    # A draft step is planned before its batch is padded. FA3 must still refuse a plan that lacks a real row.
    row_plan, planned_rows = None, len(metadata.dsa_cu_seqlens_q) - 1
    real_rows = forward_batch._original_num_tokens
    if real_rows and real_rows <= planned_rows < len(page_table_1):
        row_plan = _plan_live_rows(len(q_nope), planned_rows, forward_batch)
        q_rope, _ = _apply_q_row_plan(row_plan, q_rope, None)
        q_nope, page_table_1 = _apply_q_row_plan(row_plan, q_nope, page_table_1)
    return _restore_live_rows(original(), row_plan)


def leave_out_pad_rows(q_rope: Any, q_nope: Any, page_table_1: Any, metadata: Any, forward_batch: Any) -> Any:
    # A draft step is planned before its batch is padded, and FA3 refuses a longer page table.
    # It must still refuse a plan that leaves out a real row.
    planned_rows, pad_rows = len(metadata.dsa_cu_seqlens_q) - 1, 0
    if 0 < (forward_batch._original_num_tokens or 0) <= planned_rows < len(page_table_1):
        pad_rows = len(q_nope) - planned_rows
        q_rope, q_nope = q_rope[:planned_rows], q_nope[:planned_rows]
        page_table_1 = page_table_1[:planned_rows]

    def with_pad_rows(o: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(o, (0, 0, 0, 0, 0, pad_rows)) if pad_rows else o

    return with_pad_rows(original())


# From 0.5.22 on, `_forward_fa3` does this itself.
_IN_A_GRAPH = in_extend(plan_the_prompts_rows, before(_CALL))

PATCH = Patch(
    name="dsa-fa3-padding",
    group="speculation",
    models="DeepSeek-V3.2",
    title="Leave pad rows out of DSA's FlashAttention 3 call",
    reason="On FlashAttention 3, DSA dies on a padded eager draft step, and up to 0.5.21 in a prefill graph.",
    cause=(
        "A draft step plans its attention before DP attention pads the batch. The query and the page table"
        " then have the padded rows while `dsa_cu_seqlens_q` has the planned ones, and FA3 requires them to"
        " agree. Up to 0.5.21 a prefill graph has the reverse, as it cuts the pad rows off the query alone."
    ),
    edits=(
        _IN_A_GRAPH._replace(only_without=(_IN_A_GRAPH.path, "Inconsistent padded DSA FA3 metadata")),
        *(
            variant
            for edit in in_extend_and_decode(on_live_rows, replace(_CALL))
            for variant in by_release((edit.path, "class _RowPlan"), edit, otherwise=leave_out_pad_rows)
        ),
    ),
    mends=Fault("batch_size must be equal to batch_size_k", steps=("padded-busy",)),
)
