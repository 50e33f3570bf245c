"""The vote of all DP ranks on a step's CUDA graphs, and the draft worker that overrules it by itself."""

from typing import Any

from ...patching import source
from ...patching.patch import Edit, Fault, Patch, after
from ...patching.upstream_fixes import has


def declare_need(self: Any) -> None:
    # Only the target's runner is at hand when the DP ranks vote on graphs.
    if hasattr(self, "target_worker") and self.speculative_num_steps > 1:
        self.target_worker.model_runner.draft_graph_needs_seed = self.seed_dsa_topk_from_draft_extend


def vote(local_batch: Any, model_runner: Any, dp_size: int, can_run_decode_cuda_graph: bool) -> None:
    if (
        dp_size > 1
        and getattr(model_runner, "draft_graph_needs_seed", False)
        and local_batch is not None
        and local_batch.forward_mode.is_decode()
    ):
        # Without its top-k seed this rank drafts eagerly, so its peers must not replay a graph.
        draft_input = local_batch.spec_info
        if draft_input.future_indices is not None:
            can_run_decode_cuda_graph &= draft_input.future_dsa_topk_indices_available
        else:
            can_run_decode_cuda_graph &= draft_input.dsa_topk_indices is not None


def _marks_its_drafts(function: source.Function) -> bool:
    extend = source.find(function.module_text, "EagleDraftWorker._draft_extend_for_decode")
    return extend is not None and has("_.cuda_graph_compatible = _")(extend)


PATCH = Patch(
    name="draft-graph-vote",
    group="speculation",
    title="Vote against graphs on a rank that will draft eagerly",
    reason="A rank without DSA's top-k seed drafts eagerly while its peers replay a graph, and all hang.",
    report="https://github.com/sgl-project/sglang/issues/32527",
    edits=(
        Edit(
            "srt/managers/scheduler_components/dp_attn.py",
            ("prepare_mlp_sync_batch_raw",),
            "local_batch model_runner dp_size attn_tp_size attn_cp_size tp_group get_idle_batch"
            " disable_cuda_graph require_mlp_tp_gather disable_overlap_schedule offload_tags dwdp",
            vote,
            fixed=has("MLPSyncBatchInfo(..., can_run_draft_cuda_graph=_)"),
            at=after("can_run_decode_cuda_graph = _local_decode_cuda_graph_vote(...)"),
        ),
        Edit(
            "srt/speculative/eagle_worker_v2.py",
            ("EagleDraftWorker._init_dsa_index_share_state",),
            "self",
            declare_need,
            fixed=_marks_its_drafts,
            at=after("self.seed_dsa_topk_from_draft_extend = _"),
        ),
    ),
    mends=Fault("in a draft model: some ranks replay a graph", raised_in=()),
)
