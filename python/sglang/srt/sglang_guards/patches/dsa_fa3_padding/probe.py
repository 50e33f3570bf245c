"""A draft step of one request that was padded to two hands FA3 the real row, and gets zeros for the other."""

from unittest import mock

import torch


def probe(*targets: str) -> None:
    from sglang.srt.layers.attention import dsa_backend

    backend = object.__new__(dsa_backend.DeepseekSparseAttnBackend)
    backend.dsa_index_kpool, backend.num_splits = 1, 0
    q, starts = torch.ones(2, 1, 4, device="cuda"), torch.arange(2, dtype=torch.int32, device="cuda")
    cache, table = torch.zeros(8, 1, 8, device="cuda"), starts[:, None] + 5
    # The kernel itself needs Hopper.
    with mock.patch.object(dsa_backend, "flash_attn_with_kvcache") as attend:
        attend.side_effect = lambda **given: given["qv"]
        output = backend._forward_fa3(q, cache, 4, q, table, starts[1:], starts, starts, 1, 1.0, 0.0, 1)
    assert attend.call_args.kwargs["page_table"].tolist() == [[5]]
    assert output.tolist() == [[[1.0] * 4], [[0.0] * 4]]
