"""The Triton runner's choice of the activation that also quantizes for the down projection."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, replace
from ...patching.upstream_fixes import has_any

_FILE = "srt/layers/moe/moe_runner/triton_utils/fused_moe.py"
_PARAMS = (
    "hidden_states w1 w2 topk_weights topk_ids sorted_token_ids expert_ids num_tokens_post_padded config"
    " down_config down_moe_use_tma up_moe_use_tma b1 b2 use_fp8_w8a8 use_int8_w8a8 use_int8_w8a16"
    " use_int4_w4a16 per_channel_quant w1_scale w2_scale w1_zp w2_zp a1_scale a2_scale block_shape activation"
    " is_gated no_combine inplace apply_router_weight_on_input routed_scaling_factor gemm1_alpha gemm1_limit"
    " filter_expert hooks swiglu_limit gate_up_interleaved a1_q fuse_swiglu_interleaved defer_sum"
    " no_combine_keep_router_weight w2_block_shape"
)


def down_blocks(block_shape: Any, w2_block_shape: Any) -> Any:
    # The fused activation quantizes for the down projection, whose blocks are finer if TP cuts through one.
    return (w2_block_shape or block_shape)[1]


PATCH = Patch(
    name="moe-fine-blocks",
    group="moe",
    models="Qwen3-30B-A3B-FP8 at TP4",
    title="Choose the fused FP8 activation by the down projection's blocks",
    reason="Block-FP8 experts whose TP shard is between 128 and 256 wide fail in their first forward pass.",
    cause=(
        "If TP cuts an expert inside a block of 128 columns, the down projection is loaded with finer"
        " blocks. The runner still chooses the fused activation by the first projection's blocks, so it"
        " writes fewer scales than the down projection reads."
    ),
    edits=(
        Edit(
            _FILE,
            ("_fused_moe_kernel_sequence",),
            _PARAMS,
            down_blocks,
            fixed=has_any("down_block_shape[1] == 128", "w2_block_shape[1] == 128"),
            only_with=(_FILE, "w2_block_shape"),
            at=replace("use_native_fused_fp8_tail = _", "block_shape[1]"),
        ),
    ),
    mends=Fault(
        "^AssertionError",
        raised_in=(("kernels/ops/moe/fused_moe_triton_kernels.py", "invoke_fused_moe_kernel"),),
    ),
)
