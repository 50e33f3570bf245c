"""Block-FP8 experts run on a shard 192 wide, as Qwen3-30B-A3B has at TP4. Its blocks are then 64 wide."""

import torch


def down_projection(gate_up: torch.Tensor, weight: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """Of 16 tokens, through one expert."""
    import triton.language as tl
    from sglang.kernels.ops.activation.silu_and_mul_block_quant import silu_and_mul_block_quant_two_group
    from sglang.kernels.ops.moe.fused_moe_triton_kernels import invoke_fused_moe_kernel

    def integers(*values: int) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device="cuda")

    values, value_scales = silu_and_mul_block_quant_two_group(gate_up)
    output = gate_up.new_empty(16, 1, weight.shape[1])
    shares, experts = torch.ones(16, 1, device="cuda"), integers(*[0] * 16).view(16, 1)
    routing = shares, experts, integers(*range(16)), integers(0), integers(16)
    tile = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 128, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1}
    tensors = values, weight, None, output, value_scales, scales, None
    only_fp8 = True, False, False, False, False
    invoke_fused_moe_kernel(*tensors, *routing, False, 1, tile, tl.bfloat16, *only_fp8, block_shape=[128, 64])
    return output[:, 0]


def probe(*targets: str) -> None:
    gate_up = torch.ones(16, 2 * 192, dtype=torch.bfloat16, device="cuda")
    weight = torch.zeros(1, 128, 192, dtype=torch.float8_e4m3fn, device="cuda")
    assert down_projection(gate_up, weight, torch.ones(1, 1, 3, device="cuda")).shape == (16, 128)
