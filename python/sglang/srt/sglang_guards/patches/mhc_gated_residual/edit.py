"""The hyper-connection kernels behind `srt/layers/hyperconnection.py`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Patch
from ..shared.mhc_edits import LEFT_TO_CALLERS, ON_NO_ROWS, early_out

if TYPE_CHECKING:
    import torch


def hc_combine(residual: torch.Tensor, out: torch.Tensor | None) -> Any:
    if residual.numel() == 0:
        # No tokens: nothing to compile or launch.
        return torch.empty_like(residual) if out is None else out.reshape(residual.shape)


def hc_combine_split(residual: torch.Tensor, out: torch.Tensor | None) -> Any:
    if residual.numel() == 0:
        # No tokens: nothing to compile or launch.
        return torch.empty_like(residual) if out is None else out.reshape(residual.shape)


def hc_combine_gate(normed: torch.Tensor) -> Any:
    if normed.shape[0] == 0:
        # No tokens: nothing to compile or launch.
        return normed.new_empty((0, 8, 4), dtype=torch.float32)


def hc_combine_apply(residual: torch.Tensor) -> Any:
    if residual.shape[0] == 0:
        # No tokens: nothing to compile or launch.
        return torch.empty_like(residual)


def hc_combine_apply_norm(residual: torch.Tensor) -> Any:
    if residual.shape[0] == 0:
        # No tokens: nothing to compile or launch.
        return torch.empty_like(residual), torch.empty_like(residual)


def hc_mix_prefill(x: torch.Tensor, hs: int) -> Any:
    if x.shape[0] == 0:
        # No tokens: the grid would be empty.
        return x.new_empty((0, hs))


_COMBINE = "block_output residual normed_residual inject_weight hc_count hidden_size out"
_DECODE = "elementwise/hc_combine_decode"

PATCH = Patch(
    name="mhc-gated-residual",
    group="mhc",
    models="Any with mHC",
    title="Return early from the mHC gated-residual wrappers for zero tokens",
    reason="With no tokens, the gated-residual hyper-connection wrappers still build and call their kernels.",
    cause=LEFT_TO_CALLERS,
    edits=(
        early_out("elementwise/hc_combine", hc_combine, _COMBINE, expected_with="load_jit"),
        early_out("elementwise/hc_combine", hc_combine_split, _COMBINE, expected_with="combine_split"),
        early_out(_DECODE, hc_combine_gate, "normed weight", expected_with="load_jit"),
        early_out(_DECODE, hc_combine_apply, "block residual partials", expected_with="load_jit"),
        early_out(
            _DECODE,
            hc_combine_apply_norm,
            "block residual partials weight eps",
            expected_with="load_jit",
            returns="combined, normalized",
        ),
        early_out(
            "elementwise/hc_triton", hc_mix_prefill, "x w_down w_up hc hs", expected_with="_hc_mix_up_kernel"
        ),
    ),
    mends=ON_NO_ROWS,
    hardens=True,
)
