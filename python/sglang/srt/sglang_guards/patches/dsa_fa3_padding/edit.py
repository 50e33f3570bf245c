"""DeepSeek-V3.2's sparse attention on FlashAttention 3, which is Hopper's default."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch

_FILE = "srt/layers/attention/dsa_backend.py"


def _forward_fa3(
    self: Any,
    q_rope: Any,
    kv_cache: Any,
    v_head_dim: int,
    q_nope: Any,
    page_table: Any,
    cache_seqlens: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: int,
    sm_scale: float,
    logit_cap: float,
    page_size: int,
) -> Any:
    planned = cu_seqlens_q.shape[0] - 1
    if max_seqlen_q == 1 and 0 < planned < page_table.shape[0]:
        # A draft step is planned before its batch is padded, and FA3 refuses a longer page table.
        live = self._forward_fa3(
            q_rope[:planned],
            kv_cache,
            v_head_dim,
            q_nope[:planned],
            page_table[:planned],
            cache_seqlens,
            cu_seqlens_q,
            cu_seqlens_k,
            max_seqlen_q,
            sm_scale,
            logit_cap,
            page_size,
        )
        padded = live.new_zeros((q_nope.shape[0], *live.shape[1:]))
        padded[:planned] = live
        return padded


PATCH = Patch(
    name="dsa-fa3-padding",
    group="speculation",
    title="Leave pad rows out of DSA's FlashAttention 3 call in a draft step",
    reason="On Hopper, DeepSeek-V3.2 dies when attention TP pads an eager step of its draft model.",
    edits=(
        Edit(
            _FILE,
            ("DeepseekSparseAttnBackend._forward_fa3",),
            "self q_rope kv_cache v_head_dim q_nope page_table cache_seqlens cu_seqlens_q cu_seqlens_k"
            " max_seqlen_q sm_scale logit_cap page_size",
            _forward_fa3,
        ),
    ),
    mends=Fault("page_table must have"),
)
