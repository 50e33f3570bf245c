"""In each model that asks whether a batch is idle, the expert layer treats pad rows like any others."""

import importlib
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


class StageValues(SimpleNamespace):
    """What the stages of two-batch overlap hand to each other."""

    def pop(self, name: str) -> Any:
        return vars(self).pop(name)


def in_a_stage(stage: Any, batch: Any, rows: torch.Tensor) -> bool:
    """Whether a stage of two-batch overlap works on the rows."""
    work = mock.Mock(return_value=(rows, None))
    layer = SimpleNamespace(gate=work, shared_experts=work, num_fused_shared_experts=0)
    stage(layer, StageValues(forward_batch=batch, hidden_states_mlp_input=rows))
    return work.called


def under_deep_ep(forward: Any, batch: Any, rows: torch.Tensor) -> bool:
    """Whether the experts get a route for the rows."""
    layer = mock.Mock(num_shared_experts=0, **{"_forward_gate.return_value": (rows, None)})
    forward(layer, rows, batch)
    return layer.experts.call_args.kwargs["topk_output"] is layer.topk.return_value


LAYERS = (
    ("bailing_moe", "BailingMoESparseMoeBlock", "forward_deepep", under_deep_ep),
    ("deepseek_v2", "DeepseekV2MoE", "op_shared_experts", in_a_stage),
    ("llada2", "LLaDA2MoeSparseMoeBlock", "forward_deepep", under_deep_ep),
    ("mimo_v2", "MiMoV2MoE", "op_gate", in_a_stage),
    ("qwen3_moe", "Qwen3MoeSparseMoeBlock", "op_gate", in_a_stage),
)


def probe(*targets: str) -> None:
    from sglang.srt.model_executor.forward_batch_info import ForwardMode

    batch, rows = mock.Mock(forward_mode=ForwardMode.IDLE), torch.zeros(2, 8)
    skipping = []
    for model, layer, name, works in LAYERS:
        module = importlib.import_module(f"sglang.srt.models.{model}")
        method = getattr(getattr(module, layer), name)
        with mock.patch.object(module, "ExpertLocationDispatchInfo", create=True):
            assert not works(method, batch, rows[:0]), f"{model} works on no rows"
            if not works(method, batch, rows):
                skipping.append(model)
    assert not skipping, f"pad rows are skipped by {' '.join(skipping)}"
