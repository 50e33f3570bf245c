"""DeepSeek-V3.2's sparse attention on FlashAttention 3, which is Hopper's default."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Fault, Patch, by_release, original, replace
from ..shared.dsa_edits import in_extend_and_decode

if TYPE_CHECKING:
    import torch
    from sglang.srt.layers.attention.dsa_backend import _apply_q_row_plan, _plan_live_rows, _restore_live_rows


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


PATCH = Patch(
    name="dsa-fa3-padding",
    group="speculation",
    models="DeepSeek-V3.2",
    title="Leave pad rows out of DSA's FlashAttention 3 call in a draft step",
    reason="On Hopper, DeepSeek-V3.2 dies when attention TP pads an eager step of its draft model.",
    cause=(
        "A draft step plans its attention before DP attention pads the batch. The query and the page table"
        " then have the padded rows while `dsa_cu_seqlens_q` has the planned ones, and FA3 requires them to"
        " agree."
    ),
    edits=tuple(
        variant
        for edit in in_extend_and_decode(
            on_live_rows,
            replace("self._forward_fa3(..., q_rope=q_rope, q_nope=q_nope, page_table=page_table_1)"),
        )
        for variant in by_release((edit.path, "class _RowPlan"), edit, otherwise=leave_out_pad_rows)
    ),
    mends=Fault("batch_size must be equal to batch_size_k", steps=("padded-busy",)),
)
