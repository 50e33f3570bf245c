"""The Sinkhorn split of the mixing logits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Patch
from ..shared.mhc_edits import ON_NO_ROWS, early_out

if TYPE_CHECKING:
    import torch


def hc_split_sinkhorn(mixes: torch.Tensor, hc_mult: int) -> Any:
    if mixes.numel() == 0:
        # No tokens, as on an idle DP rank: TileLang and HIP refuse an empty grid.
        per_stream = (*mixes.shape[:-1], hc_mult)
        return (
            mixes.new_empty(per_stream),
            mixes.new_empty(per_stream),
            mixes.new_empty((*per_stream, hc_mult)),
        )


PATCH = Patch(
    name="mhc-sinkhorn",
    group="mhc",
    models="DeepSeek-V4, V4.1",
    title="Return early from hc_split_sinkhorn for zero tokens",
    reason="With no tokens, hc_split_sinkhorn launches grid (0, 1, 1), which kills an idle rank on Hopper.",
    cause=(
        "The kernel has a block for each token, and an idle DP rank calls it with none. TileLang raises on"
        " an empty grid."
    ),
    report="https://github.com/sgl-project/sglang/issues/38952",
    edits=(
        early_out(
            "layernorm/mhc",
            hc_split_sinkhorn,
            "mixes hc_scale hc_base hc_mult sinkhorn_iters eps",
            returns="pre, post, comb",
        ),
    ),
    fixed_in="0.5.21",
    mends=ON_NO_ROWS,
)
