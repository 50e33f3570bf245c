"""Block-FP8 experts are right on a shard 192 wide, as Qwen3-30B-A3B has at TP4. Its blocks are 64 wide."""

from types import SimpleNamespace
from unittest import mock

import torch

TOKENS, HIDDEN, SHARD = 16, 128, 192


def outputs() -> tuple[torch.Tensor, torch.Tensor]:
    """Of one expert: SGLang's, and plain torch's in float32."""
    from sglang.srt.layers.moe.moe_runner.triton_utils import fused_moe
    from sglang.srt.runtime_context import get_context

    torch.manual_seed(0)
    x = torch.randn(TOKENS, HIDDEN, device="cuda").bfloat16()
    w1 = torch.randn(1, 2 * SHARD, HIDDEN, device="cuda").to(torch.float8_e4m3fn)
    w2 = torch.randn(1, HIDDEN, SHARD, device="cuda").to(torch.float8_e4m3fn)
    # Each block has a scale of its own, so that one read from the wrong place would show.
    w1_scale = torch.tensor([[[0.05], [0.1], [0.2]]], device="cuda")
    w2_scale = torch.tensor([[[4.0, 8.0, 0.5]]], device="cuda")
    gate, up = (x.float() @ (w1.float() * w1_scale.repeat_interleave(128, 1))[0].T).chunk(2, dim=1)
    expected = (torch.nn.functional.silu(gate) * up) @ (w2.float() * w2_scale.repeat_interleave(64, 2))[0].T

    shares = torch.ones(TOKENS, 1, device="cuda")
    with (
        get_context().override_server_args(),
        mock.patch.object(fused_moe, "get_parallel", lambda: SimpleNamespace(tp_group=None)),
    ):
        output = fused_moe.fused_experts_impl(
            x,
            w1,
            w2,
            shares,
            torch.zeros_like(shares, dtype=torch.int32),
            use_fp8_w8a8=True,
            w1_scale=w1_scale,
            w2_scale=w2_scale,
            block_shape=[128, 128],
            w2_block_shape=[128, 64],
        )
    return output.float(), expected


def probe(*targets: str) -> None:
    output, expected = outputs()
    assert output.shape == expected.shape
    # Rounding the input and the activation to FP8 costs about 4%.
    assert (output - expected).norm() <= 0.08 * expected.norm()
