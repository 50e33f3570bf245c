"""Padding a draft extend to two requests leaves alone the list that its attention was planned with."""

from unittest import mock

import torch


def probe(*targets: str) -> None:
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode

    tokens, request = torch.arange(3), torch.arange(1)
    batch = ForwardBatch(ForwardMode.DRAFT_EXTEND_V2, 1, tokens, request, request + 9, tokens, None)
    batch.spec_info = mock.Mock(num_tokens_per_req=3, is_draft_input=lambda: False)
    batch.positions, batch.extend_seq_lens_cpu = tokens, (planned := [3])
    runner = mock.Mock(**{"attn_backend.get_cuda_graph_seq_len_fill_value.return_value": 1})
    batch._pad_inputs_to_size(runner, 6, 2)
    assert (planned, batch.extend_seq_lens_cpu) == ([3], [3, 3])
