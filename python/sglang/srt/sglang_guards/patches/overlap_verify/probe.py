"""A verify batch that carries the speculative worker's length hint can be cut in two."""

from types import SimpleNamespace
from unittest import mock

import torch


def probe(*targets: str) -> None:
    from sglang.srt.batch_overlap import two_batch_overlap
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode

    tokens, requests = torch.arange(6), torch.arange(2)
    batch = ForwardBatch(ForwardMode.TARGET_VERIFY, 2, tokens, requests, requests + 9, tokens, 19)
    batch.positions, batch.max_seq_len_host = tokens, 13
    layout = SimpleNamespace(attn_tp_size=1, moe_dense_tp_size=None)
    with mock.patch.object(two_batch_overlap, "get_parallel", lambda: layout):
        half = two_batch_overlap.TboForwardBatchPreparer.filter_batch(
            batch,
            start_token_index=3,
            end_token_index=6,
            start_seq_index=1,
            end_seq_index=2,
            out_num_token_non_padded=tokens[3],
        )
    assert half.input_ids.tolist() == [3, 4, 5]
    assert batch.max_seq_len_host == 13 and half.max_seq_len_host in (13, None)
