"""FlashInfer's MXFP4 experts answer no tokens with no tokens, before they look at any weight."""

from types import SimpleNamespace

import torch


def probe(*targets: str) -> None:
    from sglang.srt.layers.moe.moe_runner.flashinfer_cutlass import _fused_experts_flashinfer_mxfp4_cutlass

    tokens = torch.empty(0, 4096, dtype=torch.bfloat16)
    output = _fused_experts_flashinfer_mxfp4_cutlass(SimpleNamespace(hidden_states=tokens), None, None)
    assert (output.hidden_states.shape, output.hidden_states.dtype) == (tokens.shape, tokens.dtype)
