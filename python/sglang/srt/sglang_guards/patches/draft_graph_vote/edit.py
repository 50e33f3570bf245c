"""The vote of all DP ranks on a step's CUDA graphs, and the draft worker that overrules it by itself."""

# The edits assign their targets' variables.
# ruff: noqa: F841

from typing import Any

from ...patching import source
from ...patching.patch import Edit, Fault, Patch, after
from ...patching.upstream_fixes import has


def declare_need(self: Any) -> None:
    # Only the target's runner is at hand when the DP ranks vote on graphs.
    if hasattr(self, "target_worker") and self.speculative_num_steps > 1:
        self.target_worker.model_runner.draft_graph_needs_seed = self.seed_dsa_topk_from_draft_extend


def vote(local_batch: Any, model_runner: Any, dp_size: int, can_run_decode_cuda_graph: int) -> None:
    # The ranks take the least vote, so one above True leaves the other graphs as they are.
    all_but_the_draft = 2
    if (
        can_run_decode_cuda_graph
        and dp_size > 1
        and getattr(model_runner, "draft_graph_needs_seed", False)
        and local_batch is not None
        and local_batch.forward_mode.is_decode()
    ):
        # Without its top-k seed this rank drafts eagerly, so its peers must not replay the draft's graph.
        draft_input = local_batch.spec_info
        if draft_input.future_indices is not None:
            has_seed = draft_input.future_dsa_topk_indices_available
        else:
            has_seed = draft_input.dsa_topk_indices is not None
        if not has_seed:
            can_run_decode_cuda_graph = all_but_the_draft


def count_votes(
    batch_to_gather: Any, mlp_sync_info: Any, model_runner: Any, metadata_ready: bool, all_but_the_draft: int
) -> None:
    if metadata_ready and getattr(model_runner, "draft_graph_needs_seed", False):
        batch_to_gather.drafts_eagerly = all_but_the_draft in mlp_sync_info.tp0_info_cpu[:, 2].tolist()


def follow_the_vote(batch: Any, can_run_decode_cuda_graph: bool) -> None:
    if getattr(batch, "drafts_eagerly", False):
        can_run_decode_cuda_graph = False


def _marks_its_drafts(function: source.Function) -> bool:
    extend = source.find(function.module_text, "EagleDraftWorker._draft_extend_for_decode")
    return extend is not None and has("_.cuda_graph_compatible = _")(extend)


PATCH = Patch(
    name="draft-graph-vote",
    group="speculation",
    models="GLM-5.2",
    title="Let all ranks draft eagerly when one of them must",
    reason="A rank without DSA's top-k seed drafts eagerly while its peers replay a graph, and all hang.",
    cause=(
        "The DP ranks vote on graphs before each step. But a rank that got no top-k seed from the prefill"
        " server decides after that vote, and alone, to draft eagerly. Its collectives then differ from"
        " those in the graph that its peers replay."
    ),
    report="https://github.com/sgl-project/sglang/issues/32527",
    edits=(
        *(
            Edit(
                "srt/managers/scheduler_components/dp_attn.py",
                ("prepare_mlp_sync_batch_raw",),
                "local_batch model_runner dp_size attn_tp_size attn_cp_size tp_group get_idle_batch"
                " disable_cuda_graph require_mlp_tp_gather disable_overlap_schedule offload_tags dwdp",
                code,
                fixed=has("MLPSyncBatchInfo(..., can_run_draft_cuda_graph=_)"),
                # A sign that the gathered columns are still where they were.
                needs=("_.tp0_info_cpu[:, 4:6]",),
                at=after(place),
            )
            for code, place in (
                (vote, "can_run_decode_cuda_graph = _local_decode_cuda_graph_vote(...)"),
                (count_votes, "_update_gather_batch(...)"),
            )
        ),
        *(
            Edit(
                "srt/speculative/eagle_worker_v2.py",
                (f"EagleDraftWorker.{method}",),
                params,
                code,
                fixed=_marks_its_drafts,
                at=after(place),
            )
            for method, params, code, place in (
                (
                    "_init_dsa_index_share_state",
                    "self",
                    declare_need,
                    "self.seed_dsa_topk_from_draft_extend = _",
                ),
                ("draft", "self batch", follow_the_vote, "prepare_for_draft(...)"),
            )
        ),
    ),
    fixed_in="0.5.21",
    mends=Fault("", raised_in=(), signs=("graph-beside-eager", "in-draft")),
)
