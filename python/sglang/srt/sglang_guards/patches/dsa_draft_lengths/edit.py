"""The lengths of a draft extend, whose attention is planned before DP attention pads the batch."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, before
from ...patching.upstream_fixes import has


def pad_a_copy(self: Any) -> None:
    if self.forward_mode.is_draft_extend_v2():
        # The attention plan holds this list, and has no rows for the requests that are added here.
        self.extend_seq_lens_cpu = list(self.extend_seq_lens_cpu)


PATCH = Patch(
    name="dsa-draft-lengths",
    group="speculation",
    models="DeepSeek-V3.2",
    title="Keep DP padding out of the lengths that a draft extend was planned with",
    reason="With MTP, DSA's indexer kills a rank that has fewer requests than a peer in an eager step.",
    cause=(
        "A draft extend plans its attention first, and the plan keeps the batch's own"
        " `extend_seq_lens_cpu`. Padding then extends that list in place, so the indexer counts more"
        " requests than the rest of the plan has."
    ),
    edits=(
        Edit(
            "srt/model_executor/forward_batch_info.py",
            ("ForwardBatch._pad_inputs_to_size",),
            "self model_runner num_tokens bs",
            pad_a_copy,
            fixed=has("_.extend_seq_lens_cpu = _.extend_seq_lens_cpu + _"),
            at=before("_.extend_seq_lens_cpu.extend(...)"),
        ),
    ),
    fixed_in="0.5.23",
    mends=Fault(
        "_batch_size == batch_size",
        raised_in=(("srt/layers/attention/dsa/dsa_indexer.py", "_chunked_fp8_paged_mqa_logits"),),
        steps=("draft-extend-v2",),
    ),
)
