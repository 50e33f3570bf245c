"""Under two-batch overlap, Qwen3's experts get a route for every row, an idle rank's pad rows included."""

from types import SimpleNamespace

import torch


def probe(*targets: str) -> None:
    from sglang.srt.model_executor.forward_batch_info import ForwardMode
    from sglang.srt.models.qwen3_moe import Qwen3MoeSparseMoeBlock

    for rows in (2, 0):
        state = SimpleNamespace(
            forward_batch=SimpleNamespace(forward_mode=ForwardMode.IDLE),
            hidden_states_mlp_input=torch.zeros(rows, 8, device="cuda"),
        )
        Qwen3MoeSparseMoeBlock.op_gate(SimpleNamespace(gate=lambda rows: (rows, None)), state)
        assert (state.router_logits is not None) == bool(rows), f"{rows} rows got {state.router_logits}"
