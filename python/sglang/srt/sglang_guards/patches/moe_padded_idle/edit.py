"""The test by which several models' expert layers decide whether to route a batch."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch
from ...patching.upstream_fixes import has_any


def is_non_idle_and_non_empty(forward_mode: Any, hidden_states: Any) -> Any:
    if forward_mode is not None and forward_mode.is_idle() and hidden_states.shape[0] > 0:
        # Pad rows are dispatched like any others, so they need a route, as they have in a graph.
        return True


PATCH = Patch(
    name="moe-padded-idle",
    group="moe",
    models="Qwen3-MoE, MiMo-V2, DeepSeek, Bailing-MoE, LLaDA2",
    title="Route the pad rows of an idle batch",
    reason="Under two-batch overlap, an idle rank sends its pad rows to the experts with an empty routing.",
    cause=(
        "`is_non_idle_and_non_empty` is false for any IDLE batch, even one that is padded to a peer's size."
        " So the router is skipped, but the pad rows are still dispatched, and none come back."
    ),
    edits=tuple(
        Edit(
            path,
            ("is_non_idle_and_non_empty",),
            "forward_mode hidden_states",
            is_non_idle_and_non_empty,
            fixed=has_any("return _.shape[0] > 0", "return _ is not None and _.shape[0] > 0"),
            expected_with="def is_non_idle_and_non_empty",
        )
        for path in ("srt/utils/common.py", "srt/models/utils.py")
    ),
    needed_with=("srt/models/qwen3_moe.py", "def op_gate"),
    mends=Fault(
        r"^AssertionError|size of (the )?tensor|== topk_idx\S+size",
        raised_in=(
            ("srt/layers/moe/token_dispatcher/deepep.py", "_dispatch_core"),
            ("srt/batch_overlap/two_batch_overlap.py", "_handle_key"),
            ("srt/batch_overlap/two_batch_overlap.py", "_model_forward_tbo_merge_key"),
        ),
        steps=("padded-idle",),
    ),
)
