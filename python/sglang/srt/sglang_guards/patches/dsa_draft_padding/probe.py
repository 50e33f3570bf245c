"""A draft extend of 3 tokens that was padded to 4 hands TRT-LLM's sparse attention the 3 real rows."""

from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


class Trimmed(Exception):
    """Ends the step once the cache slots are chosen. The rest of it needs Blackwell."""


def slots(mode: Any, fused_topk: bool, real_rows: int = 3) -> Any:
    """Of one request whose tokens lie in slots 10 to 12, where each row selects its own token."""
    from sglang.srt.layers.attention.dsa_backend import DeepseekSparseAttnBackend as Backend

    def stop(table: torch.Tensor) -> None:
        raise Trimmed(table.tolist())

    tokens = torch.arange(3, dtype=torch.int32, device="cuda")
    backend = mock.Mock(dsa_shards_index_k=False, attn_dcp_size=1, physical_page_size=1, kv_cache_dim=8)
    backend.use_fused_topk = fused_topk
    backend.forward_metadata = SimpleNamespace(
        page_table_1=(tokens + 10).repeat(3, 1), dsa_extend_seq_lens_list=[3], cu_seqlens_q=None
    )
    backend._pad_topk_indices = lambda *args: Backend._pad_topk_indices(backend, *args)
    backend._get_fused_topk_page_table = lambda indices: indices
    backend._pad_trtllm_sparse_page_table = stop
    layer = SimpleNamespace(layer_id=0, tp_q_head_num=1, head_dim=8)
    # A fused top-k has already turned positions into slots.
    selected = (tokens + 10 if fused_topk else tokens)[:, None]
    options = {"save_kv_cache": False, "topk_indices": selected, "is_prefill": True}
    q = torch.zeros(4, 8, device="cuda")
    batch = SimpleNamespace(forward_mode=mode, _original_num_tokens=real_rows)
    try:
        Backend._forward_trtllm(backend, q, None, None, layer, batch, tokens + 1, **options)
    except Trimmed as trimmed:
        return trimmed.args[0]
    except AssertionError as refusal:
        return str(refusal)


def probe(*targets: str) -> None:
    from sglang.srt.model_executor.forward_batch_info import ForwardMode

    for fused_topk in (True, False):
        assert slots(ForwardMode.DRAFT_EXTEND_V2, fused_topk) == [[10], [11], [12]]
    # A fourth row that is real must not be taken for a pad row.
    assert "DSA prefill q rows" in slots(ForwardMode.DRAFT_EXTEND_V2, True, real_rows=4)
