"""The steps that mix the residual streams before and after a sublayer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Patch
from ..shared.mhc_edits import LEFT_TO_CALLERS, ON_NO_ROWS, early_out

if TYPE_CHECKING:
    import torch


def mhc_pre(residual: torch.Tensor) -> Any:
    if residual.numel() == 0:
        # No tokens: a TMA descriptor cannot describe an empty tensor.
        *outer, streams, width = residual.shape
        return (
            residual.new_empty((*outer, streams, 1), dtype=torch.float32),
            residual.new_empty((*outer, streams, streams), dtype=torch.float32),
            residual.new_empty((*outer, width), dtype=torch.bfloat16),
        )


def mhc_post(residual: torch.Tensor) -> Any:
    if residual.numel() == 0:
        # No tokens: the grid would be empty.
        return torch.empty_like(residual)


def mhc_post_split_h(residual: torch.Tensor) -> Any:
    if residual.numel() == 0:
        # No tokens: the grid would be empty.
        return torch.empty_like(residual)


PATCH = Patch(
    name="mhc-pre-post",
    group="mhc",
    models="Any with mHC",
    title="Return early from the mHC pre and post steps for zero tokens",
    reason="With no tokens, mhc_pre fails to build a TMA descriptor and mhc_post launches an empty grid.",
    cause=LEFT_TO_CALLERS,
    edits=(
        early_out(
            "layernorm/mhc",
            mhc_pre,
            "residual fn hc_scale hc_base rms_eps hc_pre_eps hc_sinkhorn_eps hc_post_mult_value "
            "sinkhorn_repeat n_splits? n_splits_pre? norm_weight norm_eps eps_outside_sqrt?",
            returns="post_mix, comb_mix, layer_input",
        ),
        early_out("layernorm/mhc", mhc_post, "x residual post_layer_mix comb_res_mix"),
        early_out(
            "layernorm/mhc_post_split_h",
            mhc_post_split_h,
            "x residual post comb block_size?",
            expected_with="triton",
        ),
    ),
    mends=ON_NO_ROWS,
    hardens=True,
)
