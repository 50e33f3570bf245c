"""The token counts that a draft model gets, when it gathers all DP ranks' rows and its target does not."""

from typing import Any

from ...patching import source
from ...patching.patch import Edit, Fault, Patch


def keep_all_counts(batch: Any, mlp_sync_info: Any, require_mlp_tp_gather: bool) -> None:
    # The target may need only this rank's count, while its draft model needs those of all ranks.
    batch.counts_for_draft = None
    if not require_mlp_tp_gather and mlp_sync_info.global_num_tokens and not batch.spec_algorithm.is_none():
        batch.counts_for_draft = mlp_sync_info.global_num_tokens, mlp_sync_info.global_num_tokens_for_logprob


def use_all_counts(batch: Any) -> None:
    if all_counts := getattr(batch, "counts_for_draft", None):
        import copy

        from sglang.srt.utils.common import require_mlp_tp_gather

        # This goes by the all-to-all backend of the model that runs now. The target keeps its own counts.
        if require_mlp_tp_gather():
            batch = schedule_batch = copy.copy(batch)
            schedule_batch.global_num_tokens, schedule_batch.global_num_tokens_for_logprob = all_counts


def _has_draft_counts(function: source.Function) -> bool:
    return "batch.draft_global_num_tokens" in function.text


PATCH = Patch(
    name="draft-token-counts",
    group="speculation",
    models="Any with a draft",
    title="Give a draft model without all-to-all the token counts of all DP ranks",
    reason="If only the target has all-to-all experts, its draft model dies in its first eager step.",
    cause=(
        "A target with all-to-all experts gathers no rows, so the scheduler hands it only its own rank's"
        " token count. A draft model with `--speculative-moe-a2a-backend none` gathers the rows of all DP"
        " ranks, but gets that same batch. So each rank pads and sizes the gather as if it were alone."
    ),
    report="https://github.com/sgl-project/sglang/issues/32182",
    edits=(
        Edit(
            "srt/managers/scheduler_components/dp_attn.py",
            ("_update_gather_batch",),
            "batch mlp_sync_info require_mlp_tp_gather skip_global_metadata",
            keep_all_counts,
            fixed=_has_draft_counts,
        ),
        Edit(
            "srt/model_executor/forward_batch_info.py",
            ("ForwardBatch.init_mlp_sync_metadata",),
            "self batch device",
            use_all_counts,
            fixed=_has_draft_counts,
        ),
    ),
    fixed_in="0.5.21",
    mends=Fault(
        "output tensor size must be equal to world_size|IndexError: list index out of range",
        raised_in=(
            ("srt/distributed/parallel_state.py", "_all_gather_into_tensor"),
            ("srt/model_executor/forward_batch_info.py", "set_local_num_token_non_padded"),
        ),
        called_from=("srt/speculative/",),
    ),
)
