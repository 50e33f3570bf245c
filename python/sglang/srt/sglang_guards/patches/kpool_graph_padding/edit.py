"""GLM-5.3's pooled indexer, where a prefill graph breaks for it."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, before
from ...patching.upstream_fixes import has

_FILE, _BRIDGE = "srt/layers/attention/dsa/kpool_prefill_cuda_graph.py", "_kpool_indexer_prefill_with_output"


def keep_own_tokens(forward_batch: Any, result: Any, n: int) -> None:
    # DP attention pads a prefill up to a longer peer's. The indexer answers for this rank's own tokens.
    own_tokens = sum(forward_batch.extend_seq_lens_cpu)
    if result is not None and result.shape[0] == own_tokens < n:
        n = own_tokens


PATCH = Patch(
    name="kpool-graph-padding",
    group="models",
    models="GLM-5.3",
    title="Accept the pooled indexer's answer for a DP-padded prefill",
    reason="In a prefill graph, GLM-5.3's pooled indexer kills a rank whose prompt is shorter than a peer's.",
    cause=(
        "In a prefill graph, DP attention pads a prompt up to a longer peer's. The pooled indexer answers"
        " for the prompt's own tokens, and the code that takes its answer expects a row for each padded one."
    ),
    report="https://github.com/sgl-project/sglang/issues/40629",
    edits=(
        Edit(
            _FILE,
            (_BRIDGE,),
            "indexer x q_lora positions output layer_id",
            keep_own_tokens,
            fixed=has("sum(_.extend_seq_lens_cpu)"),
            expected_with="kpool",
            at=before("if not return_indices: ..."),
        ),
    ),
    fixed_in="0.5.21",
    mends=Fault("unexpected top-k shape", raised_in=((_FILE, _BRIDGE),)),
)
