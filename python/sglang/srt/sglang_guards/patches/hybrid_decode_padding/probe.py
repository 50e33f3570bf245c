"""A Nemotron-H rank that decodes beside a prefill and two idle ranks attends as it does alone."""

from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

WIDTH, CACHED = 8, 9


def decode_step(rows: list[int], sampled: list[int]) -> Any:
    """Rank 0's batch of one request, once it has been padded for these counts of all ranks."""
    from sglang.srt.layers import dp_attention
    from sglang.srt.model_executor import forward_batch_info
    from sglang.srt.runtime_context import get_context, get_flags

    one, mode = torch.ones(1, dtype=torch.int64), forward_batch_info.ForwardMode.DECODE
    batch = forward_batch_info.ForwardBatch(mode, 1, one, one, one + CACHED, one * CACHED, CACHED + 1)
    batch.positions, batch.is_extend_in_batch, batch.global_num_token_non_padded_cpu = one * CACHED, True, 1
    batch.global_num_tokens_cpu, batch.global_num_tokens_for_logprob_cpu = rows, sampled
    batch.global_num_tokens_gpu = torch.tensor(rows)
    runner = mock.MagicMock(
        enable_elastic_ep=False, **{"attn_backend.late_layer_num_tokens.return_value": None}
    )
    runner.attn_backend.get_cpu_graph_seq_len_fill_value.return_value = 1
    with (
        get_context().override_server_args(),
        mock.patch.object(get_flags().dp, "max_len_with_idle", True),
        mock.patch.multiple(
            dp_attention, create=True, get_attention_dp_size=lambda: 4, dp_gather_width=lambda: 4
        ),
        mock.patch.multiple(
            forward_batch_info,
            create=True,
            _is_cpu=True,  # Pinned memory takes a GPU.
            get_parallel=lambda: mock.Mock(attn_tp_size=1, attn_cp_size=1, attn_dp_rank=0),
            get_exec=mock.MagicMock(),
            mambaish_config=lambda config: config,
            dp_slot_in=lambda counts: 0,
            set_dp_buffer_len=mock.Mock(),
            set_dp_buffer_len_from_batch=mock.Mock(),
        ),
    ):
        batch.prepare_mlp_sync_batch(runner)
    return batch


def attend(batch: Any, token: torch.Tensor, cache: torch.Tensor) -> Any:
    """The request's row of the attention layer, around a backend in plain torch that writes to `cache`."""
    from sglang.srt.models import nemotron_h

    def backend(q: Any, k: Any, v: Any, batch: Any, save_kv_cache: bool = True) -> Any:
        assert len(q) == len(k) == len(batch.out_cache_loc), "the queries and keys are of different rows"
        if save_kv_cache:
            cache[:, batch.out_cache_loc[0]] = torch.stack([k[0], v[0]])
        keys, values = cache[:, : batch.seq_lens[0]]
        return (q @ keys.T).softmax(1) @ values

    layer = SimpleNamespace(q_size=WIDTH, kv_size=WIDTH, attn=SimpleNamespace(forward=backend))
    layer.qkv_proj = layer.o_proj = lambda rows: (rows, None)
    hidden = torch.full((len(batch.input_ids), 3 * WIDTH), float("nan"))
    hidden[0] = token
    with mock.patch.object(nemotron_h, "is_dp_attention_enabled", lambda: True, create=True):
        return nemotron_h.NemotronHAttention.forward(layer, hidden, batch)[0]


def probe(*targets: str) -> None:
    torch.manual_seed(0)
    token, cache = torch.randn(3 * WIDTH), torch.randn(2, CACHED + 1, WIDTH)
    q, k, v = token.chunk(3)
    keys, values = torch.cat([cache[0, :CACHED], k[None]]), torch.cat([cache[1, :CACHED], v[None]])
    output = attend(decode_step([1, 16, 0, 0], [1, 1, 0, 0]), token, cache)
    torch.testing.assert_close(output, (keys @ q).softmax(0) @ values)
    torch.testing.assert_close(cache, torch.stack([keys, values]))
