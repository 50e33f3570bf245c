"""A padded draft step hands Triton's decode the planned rows, and gets zeros for pad rows only."""

from typing import Any
from unittest import mock

import torch

ROWS = 3


def attend(real: int | None, planned: int) -> list[float] | None:
    """The first value of each row's output, or None if the kernel refuses the query."""
    from sglang.srt.layers.attention.triton_backend import TritonAttnBackend
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode

    def kernel(q: Any, keys: Any, values: Any, o: Any, kv_indptr: Any, *args: Any, **options: Any) -> None:
        if len(q) >= len(kv_indptr):
            raise IndexError("the query has rows that were not planned")
        o[: len(q)] = 1

    rows = torch.arange(ROWS)
    batch = ForwardBatch(ForwardMode.DECODE, ROWS, rows, rows, rows, rows, ROWS)
    batch._original_num_tokens = real
    backend = mock.MagicMock(dcp_size=1, decode_split_min_tokens=0, decode_attention_fwd=kernel)
    backend.forward_metadata.kv_indptr = torch.arange(planned + 1)
    layer = mock.MagicMock(tp_q_head_num=1, qk_head_dim=4, v_head_dim=4, sliding_window_size=-1)
    layer.logit_capping_method, layer.out_dtype = "tanh", None
    q = torch.ones(ROWS, 4)
    with mock.patch.object(torch, "empty_like", lambda q, **options: q * float("nan")):
        try:
            return list(
                TritonAttnBackend.forward_decode(backend, q, q, q, layer, batch, False)[:, 0].tolist()
            )
        except IndexError:
            return None


def probe(*targets: str) -> None:
    assert attend(real=None, planned=ROWS) == attend(real=1, planned=ROWS) == [1, 1, 1]
    assert attend(real=2, planned=2) == [1, 1, 0]
    assert attend(real=2, planned=1) is None
