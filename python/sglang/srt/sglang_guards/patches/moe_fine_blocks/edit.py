"""The matrix product of the Triton runner's experts."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch

_PARAMS = (
    "A B bias C A_scale B_scale B_zp topk_weights topk_ids sorted_token_ids expert_ids num_tokens_post_padded"
    " mul_routed_weight top_k config compute_type use_fp8_w8a8 use_int8_w8a8 use_int8_w8a16 use_int4_w4a16"
    " per_channel_quant block_shape no_combine a_use_tma b_use_tma c_sorted filter_expert fuse_sum_all_reduce"
    " router_topk fuse_add_to_output add_output_mask mask_output lora_preserve_base fuse_swiglu"
    " a_output_slices swiglu_alpha swiglu_limit"
)


def invoke_fused_moe_kernel(A: Any, A_scale: Any, block_shape: Any) -> Any:
    if block_shape and block_shape[1] in (32, 64) and A_scale is not None:
        width, groups = A.shape[-1], A_scale.shape[-1]
        if groups * block_shape[1] < width <= groups * 128:
            # The fused activation has a scale for every 128 columns, and these weights have finer blocks.
            A_scale = A_scale.repeat_interleave(128 // block_shape[1], dim=-1)[:, : width // block_shape[1]]


PATCH = Patch(
    name="moe-fine-blocks",
    group="moe",
    title="Match the activation's FP8 scales to an expert shard's finer blocks",
    reason="Block-FP8 experts whose TP shard is between 128 and 256 wide fail in their first forward pass.",
    edits=(
        Edit(
            "kernels/ops/moe/fused_moe_triton_kernels.py",
            ("invoke_fused_moe_kernel",),
            _PARAMS,
            invoke_fused_moe_kernel,
            only_with=("srt/layers/moe/moe_runner/triton_utils/fused_moe.py", "w2_block_shape"),
        ),
    ),
    mends=Fault(
        "^AssertionError",
        raised_in=(("kernels/ops/moe/fused_moe_triton_kernels.py", "invoke_fused_moe_kernel"),),
    ),
)
