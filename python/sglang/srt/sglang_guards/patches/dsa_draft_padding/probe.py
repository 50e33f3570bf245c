"""A draft extend of 3 tokens that was padded to 4 hands TRT-LLM's sparse attention the 3 real rows."""

from types import SimpleNamespace
from unittest import mock

import torch


class Trimmed(Exception):
    """Ends the step once the rows are chosen. The rest of it needs Blackwell."""


def probe(*targets: str) -> None:
    from sglang.srt.layers.attention.dsa_backend import DeepseekSparseAttnBackend as Backend
    from sglang.srt.model_executor.forward_batch_info import ForwardMode

    def stop(indices: torch.Tensor) -> None:
        raise Trimmed(indices.tolist())

    backend = mock.Mock(dsa_shards_index_k=False, attn_dcp_size=1, physical_page_size=1, kv_cache_dim=8)
    backend._pad_topk_indices = lambda *args: Backend._pad_topk_indices(backend, *args)
    backend._get_fused_topk_page_table = stop
    layer = SimpleNamespace(layer_id=0, tp_q_head_num=1, head_dim=8)
    batch = SimpleNamespace(forward_mode=ForwardMode.DRAFT_EXTEND_V2)
    q, lengths = torch.zeros(4, 8, device="cuda"), torch.arange(10, 13, device="cuda")
    options = {"save_kv_cache": False, "topk_indices": lengths[:, None], "is_prefill": True}
    try:
        Backend._forward_trtllm(backend, q, None, None, layer, batch, lengths, **options)
    except Trimmed as trimmed:
        rows = trimmed.args[0]
    assert rows == [[10], [11], [12]]
