"""Attention's output for pad rows is zero, whatever the memory held before."""

import inspect
import pkgutil
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


def unwritten(*shape: Any, **options: Any) -> torch.Tensor:
    return torch.full(shape[0] if isinstance(shape[0], tuple) else shape, float("nan"))


def on_an_idle_rank(target: str) -> None:
    from sglang.srt.model_executor.forward_batch_info import ForwardMode

    rows = SimpleNamespace(shape=(2, 1, 8), dtype=torch.float32, new_empty=unwritten, new_zeros=torch.zeros)
    layer = SimpleNamespace(tp_q_head_num=1, v_head_dim=8, num_v_heads=1, head_v_dim=8)
    batch = SimpleNamespace(forward_mode=ForwardMode.IDLE, logical_forward_mode=ForwardMode.IDLE)
    given = {"q": rows, "mixed_qkv": rows, "hidden_states": rows, "layer": layer, "forward_batch": batch}
    method = pkgutil.resolve_name(target)
    # A hybrid model's backend has an answer for each kind of layer.
    for is_full in (True, False):
        given["self"] = mock.Mock(hidden_size=8, **{"_is_full_attn.return_value": is_full})
        wanted = inspect.signature(method).parameters.values()
        arguments = {p.name: given.get(p.name) for p in wanted if p.kind is p.POSITIONAL_OR_KEYWORD}
        assert method(**arguments).flatten(1).tolist() == [[0] * 8] * 2, "pad rows are not zeros"


def after_nemotrons_mixer(target: str) -> None:
    with mock.patch.object(torch.Tensor, "new_empty", lambda self, shape: unwritten(shape)):
        assert pkgutil.resolve_name(target)(torch.ones(1, 2), 2).tolist() == [[1, 1], [0, 0]], (
            "pad rows are not zeros"
        )


def in_tritons_prefill() -> None:
    """Of 3 tokens in 4 rows."""
    from sglang.srt.layers.attention.triton_backend import TritonAttnBackend
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode

    def attend(q: Any, o: Any, *args: Any, **options: Any) -> Any:
        o[:3] = 1
        return o

    rows, query = torch.arange(4), torch.ones(4, 8)
    batch = ForwardBatch(ForwardMode.EXTEND, 1, rows, rows[:1], rows[:1], rows, 3)
    batch._original_num_tokens = 3
    backend = mock.MagicMock(dcp_size=1, enable_deterministic=True, _forward_extend_unified=attend)
    backend._can_run_dense_fp8_chunked_mha.return_value = False
    layer = mock.MagicMock(qk_head_dim=8, v_head_dim=8, logit_capping_method="tanh", sliding_window_size=-1)
    with mock.patch.object(torch, "empty_like", lambda q, **options: unwritten(*q.shape)):
        output = TritonAttnBackend.forward_extend(backend, query, query, query, layer, batch, False)
    assert output[:, 0].tolist() == [1, 1, 1, 0], "pad rows are not zeros"


def in_flash_attentions_prefill() -> None:
    """Of 3 tokens in 4 rows, through latent attention's multi-head path. The module imports sgl_kernel."""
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
            assert part.flatten(1)[:, 0].tolist() == [1, 1, 1, 0], "pad rows are not zeros"


def in_dsas_dense_prefill() -> None:
    """Of 3 tokens in 4 rows. A short prompt needs no sparse attention."""
    from sglang.srt.layers.attention.dsa_backend import DeepseekSparseAttnBackend
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode

    rows, query, written = torch.arange(4), torch.ones(4, 2, 8), unwritten(4, 2, 8)
    written[:3] = 1
    batch = ForwardBatch(ForwardMode.EXTEND, 1, rows, rows[:1], rows[:1], rows, 3)
    batch._original_num_tokens = 3
    backend = mock.MagicMock(use_mha=True, **{"_forward_standard_mha.return_value": written})
    layer = mock.MagicMock(is_cross_attention=False, tp_q_head_num=2, tp_k_head_num=2)
    output = DeepseekSparseAttnBackend.forward_extend(backend, query, query, query, layer, batch, False)
    assert output[:, 0, 0].tolist() == [1, 1, 1, 0], "pad rows are not zeros"


def probe(*targets: str) -> None:
    for target in targets:
        if target.endswith("FlashAttentionBackend.forward_extend"):
            in_flash_attentions_prefill()
        elif target.endswith("TritonAttnBackend.forward_extend"):
            in_tritons_prefill()
        elif target.endswith("DeepseekSparseAttnBackend.forward_extend"):
            in_dsas_dense_prefill()
        elif target.endswith("pad_to_original_num_tokens"):
            after_nemotrons_mixer(target)
        else:
            on_an_idle_rank(target)
