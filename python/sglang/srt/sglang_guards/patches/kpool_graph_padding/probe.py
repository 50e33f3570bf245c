"""A prefill of 3 tokens that was padded to 4 gets the indexer's 3 rows, and no indices for its pad row."""

from types import SimpleNamespace
from unittest import mock

import torch


def probe(*targets: str) -> None:
    from sglang.srt.layers.attention.dsa import kpool_prefill_cuda_graph as bridge

    batch = SimpleNamespace(extend_num_tokens=4, extend_seq_lens_cpu=[3])
    indexer = SimpleNamespace(_forward_cuda_impl=lambda **inputs: torch.full((3, 2), 7))
    rows, output = torch.zeros(4, 8), torch.zeros(4, 2, dtype=torch.int64)
    with mock.patch.multiple(
        bridge,
        create=True,
        get_tc_piecewise_forward_context=lambda: SimpleNamespace(forward_batch=batch),
        is_interleave_extend=lambda batch: False,
    ):
        bridge._kpool_indexer_prefill_with_output(indexer, rows, rows, rows, output, 0)
    assert output[:, 0].tolist() == [7, 7, 7, -1]
