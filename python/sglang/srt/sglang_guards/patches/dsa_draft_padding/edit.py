"""DeepSeek-V3.2's sparse attention on TRT-LLM's kernel, which is Blackwell's default."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch

_FILE = "srt/layers/attention/dsa_backend.py"


def forward_trtllm(self: Any, q: Any, forward_batch: Any, seq_lens: Any, is_prefill: bool) -> Any:
    drafts = is_prefill and forward_batch.forward_mode.is_draft_extend_v2()
    if drafts and q.shape[0] > seq_lens.shape[0] and self.use_fused_topk and not self.dsa_shards_index_k:
        # The plan was made before DP attention padded the batch. Decode runs the same kernel on the same
        # rows, and knows to leave the pad rows out.
        is_prefill = False


PATCH = Patch(
    name="dsa-draft-padding",
    group="speculation",
    title="Leave pad rows out of DSA's TRT-LLM attention in a draft extend",
    reason="On Blackwell, DeepSeek-V3.2 dies when attention TP pads an eager step of its draft model.",
    edits=(
        Edit(
            _FILE,
            ("DeepseekSparseAttnBackend._forward_trtllm",),
            "self q k v layer forward_batch seq_lens save_kv_cache q_rope k_rope topk_indices cos_sin_cache"
            " is_neox llama_4_scaling is_prefill use_prims_ts",
            forward_trtllm,
            only_with=(_FILE, "DSA prefill q rows"),
        ),
    ),
    mends=Fault("DSA prefill q rows", raised_in=((_FILE, "_forward_trtllm"),)),
)
