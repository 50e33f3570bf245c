"""In a draft step of an idle rank with one pad row, the indexer does not fail on an old plan."""

from unittest import mock

import torch


def probe(*targets: str) -> None:
    from sglang.srt.layers.attention.dsa import dsa_indexer
    from sglang.srt.model_executor.forward_batch_info import ForwardMode

    batch = mock.Mock(forward_mode=ForwardMode.IDLE, **{"spec_info.is_draft_input.return_value": True})
    old_plan = RuntimeError("the plan is of another batch")
    backend = mock.Mock(**{"get_indexer_metadata.side_effect": old_plan})
    row = torch.zeros(1, 8)
    with mock.patch.object(dsa_indexer, "get_attn_backend", lambda: backend):
        indices = dsa_indexer.Indexer.forward_cuda(mock.Mock(index_topk=4), row, row, row, batch, 0, False)
    assert indices is None
