"""DSA's indexer in a draft step of an idle rank, for which SGLang makes no attention plan."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, original, replace
from ...patching.upstream_fixes import has

_FILE = "srt/layers/attention/dsa/dsa_indexer.py"


def plan_unless_idle(forward_batch: Any) -> Any:
    # An idle rank does not plan its draft steps, so the backend still holds the plan of another batch.
    draft = forward_batch.spec_info is not None and forward_batch.spec_info.is_draft_input()
    return None if draft and forward_batch.forward_mode.is_idle() else original()


PATCH = Patch(
    name="dsa-idle-draft",
    group="speculation",
    models="DeepSeek-V3.2",
    title="Keep DSA's indexer off an old plan in an idle draft step",
    reason="With MTP, DSA's indexer kills a padded idle rank in an eager step of the draft model.",
    cause=(
        "An idle rank makes no attention plan for its draft steps. If it has pad rows the indexer still"
        " runs, and reads the plan that an earlier batch left in the backend."
    ),
    edits=(
        Edit(
            _FILE,
            ("Indexer.forward_cuda",),
            "self x q_lora positions forward_batch layer_id return_indices use_cuda_graph?",
            plan_unless_idle,
            fixed=has("_make_eager_idle_topk_result(...)"),
            at=replace("_.get_indexer_metadata(...)"),
        ),
    ),
    fixed_in="0.5.21",
    mends=Fault(
        "_batch_size == batch_size|forward_metadata|paged_mqa_schedule_metadata",
        raised_in=(
            (_FILE, "_chunked_fp8_paged_mqa_logits"),
            ("srt/layers/attention/dsa_backend.py", "get_indexer_metadata"),
        ),
        steps=("padded-idle",),
    ),
)
