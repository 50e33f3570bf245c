"""A rank's vote on the prefill graph, in a server that asked for one and captured none."""

# The edit assigns its target's variable.
# ruff: noqa: F841

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch
from ...patching.upstream_fixes import has

if TYPE_CHECKING:
    from sglang.srt.model_executor.runner import PrefillCudaGraphRunner


def needs_a_graph(prefill_graph_runner: Any, coordinated_prefill: bool) -> None:
    # Where capture was skipped, the eager runner has the graph runner's place.
    if not isinstance(prefill_graph_runner, PrefillCudaGraphRunner | None):
        coordinated_prefill = False


PATCH = Patch(
    name="prefill-graph-vote",
    group="runner",
    models="Any with experts",
    title="Vote for an eager prefill if no prefill graph was captured",
    reason="With LoRA and prefill graphs on, the first prompt kills a DP-attention server.",
    cause=(
        "When a model cannot have prefill graphs, capture is skipped and the eager runner takes the graph"
        " runner's place. The ranks' vote on graphs goes by the settings alone, and asks that runner for"
        " `can_replay_locally`, which it does not have."
    ),
    edits=(
        Edit(
            "srt/managers/scheduler_components/dp_attn.py",
            ("_local_prefill_cuda_graph_vote",),
            "local_batch prefill_graph_runner coordinated_prefill breakable_prefill spec_algorithm"
            " model_config",
            needs_a_graph,
            fixed=has("if not isinstance(prefill_graph_runner, PrefillCudaGraphRunner): ..."),
            needs=("if not coordinated_prefill: return False",),
        ),
    ),
    fixed_in="0.5.21",
    mends=Fault("'EagerRunner' object has no attribute"),
)
