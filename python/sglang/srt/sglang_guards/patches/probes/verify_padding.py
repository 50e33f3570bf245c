"""With attention TP 2, one request of 3 draft tokens is padded to two requests and not to 4 tokens."""

from types import SimpleNamespace
from unittest import mock

import torch


class Padded(Exception):
    """Ends the step once the counts are settled. The rest of it needs a model."""


def probe(*targets: str) -> None:
    from sglang.srt.model_executor import forward_batch_info
    from sglang.srt.speculative.spec_info import SpecInputType

    def stop(prefills: bool, counts: list[int]) -> None:
        raise Padded(counts)

    tokens, request = torch.arange(3, device="cuda"), torch.arange(1, device="cuda")
    mode = forward_batch_info.ForwardMode.TARGET_VERIFY
    batch = forward_batch_info.ForwardBatch(mode, 1, tokens, request, request + 9, tokens, 9)
    batch.spec_info = SimpleNamespace(spec_input_type=SpecInputType.EAGLE_VERIFY, num_tokens_per_req=3)
    batch.global_num_tokens_cpu = batch.global_num_tokens_for_logprob_cpu = [3, 0]
    with (
        mock.patch.object(forward_batch_info, "get_parallel", lambda: SimpleNamespace(attn_tp_size=2)),
        mock.patch.object(forward_batch_info.DpPaddingMode, "get_dp_padding_mode", stop),
    ):
        try:
            batch.prepare_mlp_sync_batch(None)
        except Padded as padded:
            counts = padded.args[0]
    assert counts == [6, 0], f"the ranks were padded to {counts}"
