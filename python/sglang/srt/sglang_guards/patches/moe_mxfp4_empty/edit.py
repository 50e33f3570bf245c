"""The experts that `--moe-runner-backend flashinfer_mxfp4` runs on Hopper."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch
from ...patching.upstream_fixes import empty_early_out


def run_experts(dispatch_output: Any) -> Any:
    if dispatch_output.hidden_states.shape[0] == 0:
        # An empty tensor has no address, and FlashInfer insists on one.
        from sglang.srt.layers.moe.token_dispatcher import standard

        return standard.StandardCombineInput(dispatch_output.hidden_states)


PATCH = Patch(
    name="moe-mxfp4-empty",
    group="moe",
    models="DeepSeek-V4 with MXFP4 experts",
    title="Skip FlashInfer's MXFP4 experts when there are no tokens",
    reason="FlashInfer's CUTLASS experts refuse a batch with no rows, such as half of an overlapped one.",
    cause=(
        "Under two-batch overlap, one half of a batch can have no rows. It is handed to FlashInfer all the"
        " same, which requires an address that an empty tensor does not have."
    ),
    report="https://github.com/sgl-project/sglang/issues/38773",
    edits=(
        Edit(
            "srt/layers/moe/moe_runner/flashinfer_cutlass.py",
            ("_fused_experts_flashinfer_mxfp4_cutlass",),
            "dispatch_output quant_info runner_config",
            run_experts,
            fixed=empty_early_out,
        ),
    ),
    fixed_in="0.5.21",
    mends=Fault("Assertion failed: input_activations", steps=("idle", "empty", "empty-half")),
)
