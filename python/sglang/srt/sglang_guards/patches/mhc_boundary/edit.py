"""The kernels that fuse one sublayer's post step with the next one's input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Patch
from ..shared.mhc_edits import LEFT_TO_CALLERS, ON_NO_ROWS, early_out

if TYPE_CHECKING:
    import torch


def mhc_mega_boundary(x: torch.Tensor, residual: torch.Tensor, comb: torch.Tensor) -> Any:
    if x.shape[0] == 0:
        # No tokens: nothing to compile or launch.
        no_mix = x.new_empty(residual.shape[:2], dtype=torch.float32)
        return (
            torch.empty_like(residual),
            torch.empty_like(x),
            (no_mix, torch.empty_like(no_mix), torch.empty_like(comb)),
        )


def mhc_post_combine_norm_prefill(x: torch.Tensor, residual: torch.Tensor) -> Any:
    if x.shape[0] == 0:
        # No tokens: nothing to compile or launch.
        return torch.empty_like(residual), torch.empty_like(x)


def mhc_post_combine_norm_decode(x: torch.Tensor, residual: torch.Tensor, quant: bool) -> Any:
    if x.shape[0] == 0:
        # No tokens: nothing to compile or launch.
        return (
            torch.empty_like(residual),
            torch.empty_like(x),
            torch.empty_like(x, dtype=torch.float8_e4m3fn) if quant else None,
            x.new_empty(0, dtype=torch.uint8) if quant else None,
        )


PATCH = Patch(
    name="mhc-boundary",
    group="mhc",
    models="Any with mHC",
    title="Return early from the mHC fused boundaries for zero tokens",
    reason="With no tokens, the fused sublayer boundaries still build and call their kernels.",
    cause=LEFT_TO_CALLERS,
    edits=(
        early_out(
            "layernorm/mhc_mega",
            mhc_mega_boundary,
            "x residual pre post comb fn scale base weight rms_eps hc_eps norm_eps sinkhorn_iters "
            "y_fp8? y_gemm_sf? moe_input?",
            expected_with="mega_mhc",
            returns="updated, normalized, (_, _, next_comb)",
        ),
        early_out(
            "layernorm/mhc_post_combine_norm_prefill",
            mhc_post_combine_norm_prefill,
            "x residual post comb pre weight eps",
            returns="updated, normalized",
            expected_with="load_jit",
        ),
        early_out(
            "layernorm/mhc_post_combine_norm_decode",
            mhc_post_combine_norm_decode,
            "x residual post comb pre weight eps quant moe_input",
            returns="updated, normalized, q, sf",
            expected_with="load_jit",
        ),
    ),
    mends=ON_NO_ROWS,
    hardens=True,
)
