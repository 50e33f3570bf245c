"""DeepSeek-V3.2's sparse attention on FlashAttention 3, which is Hopper's default."""

# The edit assigns the target's variables.
# ruff: noqa: F841

from typing import Any

from ...patching.patch import Edit, Fault, Patch, after, before
from ..shared.padding_edits import pad_output


def leave_out_pad_rows(
    q_rope: Any, q_nope: Any, page_table: Any, cu_seqlens_q: Any, max_seqlen_q: int
) -> None:
    planned, pad_rows = cu_seqlens_q.shape[0] - 1, 0
    if max_seqlen_q == 1 and 0 < planned < page_table.shape[0]:
        # A draft step is planned before its batch is padded, and FA3 refuses a longer page table.
        pad_rows = q_nope.shape[0] - planned
        q_rope, q_nope = q_rope[:planned], q_nope[:planned]
        page_table = page_table[:planned]


PATCH = Patch(
    name="dsa-fa3-padding",
    group="speculation",
    title="Leave pad rows out of DSA's FlashAttention 3 call in a draft step",
    reason="On Hopper, DeepSeek-V3.2 dies when attention TP pads an eager step of its draft model.",
    edits=tuple(
        Edit(
            "srt/layers/attention/dsa_backend.py",
            ("DeepseekSparseAttnBackend._forward_fa3",),
            "self q_rope kv_cache v_head_dim q_nope page_table cache_seqlens cu_seqlens_q cu_seqlens_k"
            " max_seqlen_q sm_scale logit_cap page_size",
            code,
            at=place,
        )
        for code, place in (
            (leave_out_pad_rows, before("o = flash_attn_with_kvcache(...)")),
            (pad_output, after("o = flash_attn_with_kvcache(...)")),
        )
    ),
    mends=Fault("page_table must have|batch_size must be equal to batch_size_k"),
)
