"""DeepSeek-V3.2's sparse attention on TRT-LLM's kernel, which is Blackwell's default."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, original, replace

_FILE = "srt/layers/attention/dsa_backend.py"


def unless_drafting(forward_batch: Any, seq_lens: Any) -> Any:
    # A draft extend is planned before its batch is padded, like a draft decode. It must plan each real row.
    return original() and not (
        forward_batch.forward_mode.is_draft_extend_v2()
        and 0 < (forward_batch._original_num_tokens or 0) <= len(seq_lens)
    )


def live_rows(q_all: Any) -> Any:
    return q_all.shape[0]


PATCH = Patch(
    name="dsa-draft-padding",
    group="speculation",
    models="DeepSeek-V3.2",
    title="Leave pad rows out of DSA's TRT-LLM attention in a draft extend",
    reason="On Blackwell, DeepSeek-V3.2 dies when attention TP pads an eager step of its draft model.",
    cause=(
        "A draft extend plans its attention before DP attention pads the batch, as a draft decode does. But"
        " `_forward_trtllm` takes it for a prefill, whose query must have just the planned rows, and it"
        " sizes the page table by the padded query."
    ),
    edits=tuple(
        Edit(
            _FILE,
            ("DeepseekSparseAttnBackend._forward_trtllm",),
            "self q k v layer forward_batch seq_lens save_kv_cache q_rope k_rope topk_indices cos_sin_cache"
            " is_neox llama_4_scaling is_prefill use_prims_ts",
            code,
            only_with=(_FILE, "DSA prefill q rows"),
            at=place,
        )
        for code, place in (
            (unless_drafting, replace("if _.q_pad_rows:\n if _: raise _\n ...", "is_prefill")),
            (live_rows, replace("transform_index_page_table_prefill(...)", "q.shape[0]")),
        )
    ),
    mends=Fault("DSA prefill q rows", raised_in=((_FILE, "_forward_trtllm"),)),
)
