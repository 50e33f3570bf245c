"""The fused mixing statistics and Sinkhorn steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Patch
from ..shared.mhc_edits import LEFT_TO_CALLERS, ON_NO_ROWS, early_out

if TYPE_CHECKING:
    import torch


def hc_mix_stats_sinkhorn_bf16x3(x: torch.Tensor, hc_mult: int) -> Any:
    if x.shape[0] == 0:
        # No tokens: both grids would be empty.
        return (
            x.new_empty((0, hc_mult), dtype=torch.float32),
            x.new_empty((0, hc_mult), dtype=torch.float32),
            x.new_empty((0, hc_mult, hc_mult), dtype=torch.float32),
        )


def hc_mix_reduce_sinkhorn_vec(pre: torch.Tensor) -> Any:
    if pre.shape[0] == 0:
        # No tokens, so nothing to write: HIP may abort on an empty grid.
        return


PATCH = Patch(
    name="mhc-stats",
    group="mhc",
    models="Any with mHC",
    title="Return early from the mHC mixing statistics for zero tokens",
    reason="With no tokens, the bf16x3 and ROCm mixing statistics assert or launch an empty grid.",
    cause=LEFT_TO_CALLERS,
    edits=(
        early_out(
            "layernorm/mhc",
            hc_mix_stats_sinkhorn_bf16x3,
            "x weight_parts scale base sinkhorn_iters rms_eps hc_eps hc_mult decode_grid?",
            expected_with="bf16x3",
            returns="pre, post, comb",
        ),
        early_out(
            "layernorm/mhc_boundary_hip",
            hc_mix_reduce_sinkhorn_vec,
            "part_mix part_sq hc_scale hc_base pre post comb k rms_eps mix hc_mult num_slices "
            "sinkhorn_iters hc_eps",
            expected_with="sinkhorn_vec",
        ),
    ),
    mends=ON_NO_ROWS,
    hardens=True,
)
