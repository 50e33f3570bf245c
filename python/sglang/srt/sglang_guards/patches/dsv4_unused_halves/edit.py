"""DeepSeek-V4's attention plan for the halves of a batch that the model runs whole."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch

if TYPE_CHECKING:
    from sglang.srt.runtime_context import get_parallel

_FILE = "srt/layers/attention/deepseek_v4_backend.py"


def skip_unused_half(forward_batch: Any) -> None:
    if getattr(forward_batch, "tbo_parent_token_range", None) and get_parallel().attn_tp_size > 1:
        # The model overlaps only prefills. Any other half is never run, and its pad rows fit no request.
        forward_mode = forward_batch.global_forward_mode
        if forward_mode is not None and not forward_mode.is_extend_without_speculative():
            return


PATCH = Patch(
    name="dsv4-unused-halves",
    group="dsv4",
    models="DeepSeek-V4",
    title="Plan no attention for the halves that DeepSeek-V4 does not run",
    reason="With two-batch overlap and attention TP, an eager decode or verify step kills DeepSeek-V4.",
    cause=(
        "Two-batch overlap splits every batch, pads each half to a multiple of attention TP, and plans its"
        " attention. DeepSeek-V4's plan asserts on rows that belong to no request, although the model runs"
        " the halves only in a prefill."
    ),
    edits=(
        Edit(
            _FILE,
            ("DeepseekV4AttnBackend.init_forward_metadata",),
            "self forward_batch",
            skip_unused_half,
            # The model's own rule. If it comes to overlap other steps, their halves need a plan.
            only_with=("srt/models/deepseek_v4.py", "prefill-only two-batch-overlap"),
        ),
    ),
    # A verify step's half fails on the same line as a whole batch does without `verify-padding`.
    mends=Fault(
        "^AssertionError: req_pool_indices",
        raised_in=((_FILE, "init_forward_metadata_decode"),),
        called_from=("srt/layers/attention/tbo_backend.py",),
    ),
)
