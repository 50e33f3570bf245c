"""The steps that collapse the residual streams into one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Patch
from ..shared.mhc_edits import ON_NO_ROWS, early_out

if TYPE_CHECKING:
    import torch


def mhc_combine(x_flat: torch.Tensor, hc: int, out_dtype: torch.dtype) -> Any:
    if x_flat.shape[0] == 0:
        # No tokens, as on an idle DP rank: CUDA skips an empty grid, but HIP may abort.
        return x_flat.new_empty((0, x_flat.shape[1] // hc), dtype=out_dtype)


def mhc_stream_mean(x: torch.Tensor, out: torch.Tensor | None) -> Any:
    if x.shape[0] == 0:
        # No tokens: the grid would be empty.
        return x.new_empty((0, x.shape[2])) if out is None else out


def hc_combine_norm(x: torch.Tensor, weight: torch.Tensor) -> Any:
    if x.shape[0] == 0:
        # No tokens: the grid would be empty.
        return x.new_empty((0, weight.shape[0]))


def hc_combine_norm_mxfp8(x: torch.Tensor, weight: torch.Tensor) -> Any:
    if x.shape[0] == 0:
        # No tokens: the grid would be empty, and there is no tile of scales.
        return (
            x.new_empty((0, weight.shape[0])),
            x.new_empty((0, weight.shape[0]), dtype=torch.float8_e4m3fn),
            x.new_empty(0, dtype=torch.uint8),
        )


def hc_norm_prefill(combined: torch.Tensor) -> Any:
    if combined.shape[0] == 0:
        # No tokens: the grid would be empty.
        return torch.empty_like(combined)


PATCH = Patch(
    name="mhc-combine",
    group="mhc",
    models="Any with mHC",
    title="Return early from the mHC combine steps for zero tokens",
    reason="An idle DeepSeek-V4.1 step launches an empty Triton grid in each sublayer and in the head.",
    cause=(
        "The combine steps size their grids by the tokens, and an idle DP rank calls them with none. Triton"
        " skips an empty grid on CUDA, but HIP may abort."
    ),
    report="https://github.com/sgl-project/sglang/issues/31350",
    edits=(
        early_out("layernorm/mhc", mhc_combine, "x_flat pre hc out_dtype", formerly="hc_combine"),
        early_out("layernorm/mhc", mhc_stream_mean, "x out", expected_with="stream_mean"),
        early_out("layernorm/hc_combine_norm", hc_combine_norm, "x pre weight eps", expected_with="triton"),
        early_out(
            "layernorm/hc_combine_norm",
            hc_combine_norm_mxfp8,
            "x pre weight eps",
            expected_with="mxfp8",
            returns="y, q, s",
        ),
        early_out(
            "layernorm/mhc_post_combine", hc_norm_prefill, "combined weight eps", expected_with="norm_prefill"
        ),
    ),
    mends=ON_NO_ROWS,
)
