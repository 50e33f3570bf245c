"""The Triton backend's decode, in a draft step that has more rows than its plan."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, original, replace


def planned_rows_only(q: Any, o: Any, kv_indptr: Any, forward_batch: Any) -> Any:
    # A draft step is planned before its batch is padded. A plan that leaves out a real row must still fail.
    planned_rows = len(q)
    if 0 < (forward_batch._original_num_tokens or 0) < len(kv_indptr) <= len(q):
        planned_rows = len(kv_indptr) - 1
        o[planned_rows:] = 0
    return original()[:planned_rows]


PATCH = Patch(
    name="triton-draft-padding",
    group="speculation",
    models="Any with a draft",
    title="Leave pad rows out of Triton's decode attention in a draft step",
    reason="Triton's attention kills a rank that has fewer requests than a peer in an eager draft step.",
    cause=(
        "A draft step plans its attention before DP attention pads the batch. The decode kernel takes its"
        " batch size from the query, which then has more rows than `kv_indptr` describes."
    ),
    edits=(
        Edit(
            "srt/layers/attention/triton_backend.py",
            ("TritonAttnBackend.forward_decode",),
            "self q k v layer forward_batch save_kv_cache sinks score_mod aux_tensors rel_bias? return_lse?"
            " rel_bias_scale_after_add? pack_gqa? gate_sink?",
            planned_rows_only,
            at=replace("self.decode_attention_fwd(_, _, _, o.view(...), kv_indptr, ...)", "q.view(...)"),
        ),
    ),
    mends=Fault(
        "^AssertionError",
        raised_in=(("kernels/ops/attention/decode_attention.py", "decode_attention_fwd"),),
        steps=("padded-busy",),
    ),
)
