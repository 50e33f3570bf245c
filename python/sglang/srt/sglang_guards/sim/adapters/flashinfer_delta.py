"""FlashInfer's gated delta rule, the linear attention of Qwen3-Next and its heirs."""

from typing import Any

import torch

from ...gpus import Gpu
from .. import memory
from ..standins import kernel, provide


def install(gpu: Gpu) -> None:
    provide("flashinfer.should_use_cp_host", lambda *args, **options: False)
    kernel(
        "flashinfer.chunk_gated_delta_rule flashinfer.gated_delta_rule_decode_pretranspose"
        " flashinfer.gated_delta_rule_mtp"
    )(_recur)


def _recur(v: torch.Tensor, initial_state: torch.Tensor, output: Any = None, **options: Any) -> Any:
    return memory.made_up(v) if output is None else output, options.get("output_state", initial_state)
