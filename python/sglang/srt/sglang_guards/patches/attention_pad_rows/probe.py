"""Attention's output for pad rows is zero, whatever the memory held before."""

from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


def unwritten(*shape: int) -> torch.Tensor:
    return torch.full(shape, float("nan"))


def on_an_idle_rank() -> None:
    from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
    from sglang.srt.model_executor.forward_batch_info import ForwardMode

    query = SimpleNamespace(shape=(2, 8), new_empty=unwritten, new_zeros=torch.zeros)
    layer, batch = (
        SimpleNamespace(tp_q_head_num=1, v_head_dim=8),
        SimpleNamespace(forward_mode=ForwardMode.IDLE),
    )
    assert AttentionBackend.forward(None, query, None, None, layer, batch).tolist() == [[0] * 8] * 2


def in_a_padded_prefill() -> None:
    """Of 3 tokens in 4 rows, through latent attention's multi-head path."""
    from sglang.srt.layers.attention import flashattention_backend as module
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode

    def attend(*, return_softmax_lse: bool, **inputs: Any) -> Any:
        output, lse = unwritten(4, 1, 8), unwritten(1, 4)
        output[:3], lse[:, :3] = 1, 1
        return (output, lse) if return_softmax_lse else output

    rows, query = torch.arange(4), torch.ones(4, 1, 8)
    batch = ForwardBatch(ForwardMode.EXTEND, 1, rows, rows[:1], rows[:1], rows, 3)
    batch._original_num_tokens, batch.attn_attend_prefix_cache = 3, False
    backend = mock.MagicMock(use_mla=True, has_local_attention=False, topk=0, flash_attn_varlen_func=attend)
    backend.prepare_paged_mha_query.return_value = query, None, None, None, None
    layer = mock.MagicMock(tp_q_head_num=1, tp_k_head_num=1, head_dim=8, v_head_dim=8, sliding_window_size=-1)
    layer.out_dtype, layer.window_anchor_at_start = None, False
    backend.forward_metadata.image_token_ranges = None
    for batch.mha_return_lse in (False, True):
        with mock.patch.object(module, "flash_attn_varlen_func", attend, create=True):
            result = module.FlashAttentionBackend.forward_extend(
                backend, query, query, query, layer, batch, False
            )
        for part in result if batch.mha_return_lse else (result,):
            assert part.flatten(1)[:, 0].tolist() == [1, 1, 1, 0]


def probe(*targets: str) -> None:
    for target in targets:
        (in_a_padded_prefill if target.endswith("forward_extend") else on_an_idle_rank)()
