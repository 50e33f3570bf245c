"""With attention TP 2, a request of 3 draft tokens is padded to two requests, where 4 rows would not do."""

from types import SimpleNamespace
from unittest import mock

import torch


class Padded(Exception):
    """Ends the step once the counts are settled. The rest of it needs a model."""


def padded_counts(architecture: str, lm_head_vp_size: int = 1, **fields: int) -> list[int]:
    from sglang.srt.model_executor import forward_batch_info
    from sglang.srt.speculative.spec_info import SpecInputType

    def stop(prefills: bool, counts: list[int]) -> None:
        raise Padded(counts)

    tokens, request = torch.arange(3, device="cuda"), torch.arange(1, device="cuda")
    mode = forward_batch_info.ForwardMode.TARGET_VERIFY
    batch = forward_batch_info.ForwardBatch(mode, 1, tokens, request, request + 9, tokens, 9)
    batch.spec_info = SimpleNamespace(spec_input_type=SpecInputType.EAGLE_VERIFY, num_tokens_per_req=3)
    batch.global_num_tokens_cpu = batch.global_num_tokens_for_logprob_cpu = [3, 0]
    model = SimpleNamespace(architectures=[architecture], **fields)
    config = SimpleNamespace(hf_config=model, hf_text_config=model)
    layout = SimpleNamespace(attn_tp_size=2, lm_head_vp_size=lm_head_vp_size)
    with (
        mock.patch.object(forward_batch_info, "get_parallel", lambda: layout),
        mock.patch.object(forward_batch_info.DpPaddingMode, "get_dp_padding_mode", stop),
    ):
        try:
            batch.prepare_mlp_sync_batch(SimpleNamespace(model_config=config))
        except Padded as padded:
            counts = padded.args[0]
    return list(counts)


def probe(*targets: str) -> None:
    assert padded_counts("DeepseekV4ForCausalLM") == [6, 0]
    assert padded_counts("Qwen3NextForCausalLM", linear_num_value_heads=32) == [6, 0]
    # Others cope with part of a request, and may have no room for more.
    assert padded_counts("Qwen3MoeForCausalLM") == padded_counts("DeepseekV4ForCausalLM", 4) == [4, 0]
