"""At TP4/DP2, Gemma 4 attends within an attention group, and a layer answers as it does on one GPU."""

import contextlib
import importlib
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from ..shared.ranks_probe import Ranks

WIDTH = 64
SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 4}


def build_as_rank_3(target: str) -> None:
    import transformers
    from sglang.srt.distributed import parallel_state
    from sglang.srt.layers.linear import RowParallelLinear
    from sglang.srt.runtime_context import get_context, get_parallel

    path, name = target.removesuffix(".__init__").split(":")
    kind = getattr(importlib.import_module(path), name)
    everyone, group = mock.Mock(world_size=4, rank_in_group=3), mock.Mock(world_size=2, rank_in_group=1)
    layout = {"tp_size": 4, "tp_rank": 3, "tp_group": everyone, "moe_tp_size": 4, "attn_tp_group": group}
    layout |= {"attn_tp_size": 2, "attn_tp_rank": 1, "attn_dp_size": 2, "attn_dp_rank": 1}
    with (
        get_context().override_server_args(),
        get_parallel().override(**layout),
        mock.patch.object(parallel_state, "_TP", everyone),
    ):
        if name == "Gemma4Attention":
            config = transformers.Gemma4TextConfig(num_key_value_heads=4, **SIZES)
            with mock.patch(f"{path}.get_rope"):  # Its kernel is not to be had without a GPU.
                module = kind(0, config, head_dim=16, max_position_embeddings=16)
            assert module.attn.tp_k_head_num == 2, "the KV cache has another number of heads"
        else:
            config = getattr(transformers, name.replace("Encoder", "Config"))(num_key_value_heads=4, **SIZES)
            module = kind(config)
    outputs = [each for each in module.modules() if isinstance(each, RowParallelLinear)]
    assert outputs
    for linear in outputs:
        assert linear.weight.shape[1] * 2 == linear.input_size, "split over other DP ranks too"
        assert linear.use_dp_attention_reduce


def attend_to_nothing() -> None:
    from sglang.srt.models.gemma4_causal import Gemma4Attention

    nothing = torch.empty(0, WIDTH)
    assert Gemma4Attention.forward(SimpleNamespace(), None, nothing, None).shape == nothing.shape


def answer_on_every_rank(method: str) -> None:
    from sglang.srt import runtime_context
    from sglang.srt.layers import dp_attention
    from sglang.srt.models.gemma4_causal import Gemma4DecoderLayer

    torch.manual_seed(0)
    ranks, counts = Ranks(), [2, 4]
    stream, extra, shards = torch.randn(6, WIDTH), torch.randn(6, WIDTH), torch.randn(4, WIDTH, WIDTH)
    # Attention and the norms pass their input on. So the feed-forward part gets twice the layer's input.
    summed = 2 * stream @ shards.sum(0) + 2 * stream
    expected = summed + torch.nn.functional.gelu(summed, approximate="tanh") * extra

    def same(hidden_states: Any, **others: Any) -> Any:
        return hidden_states

    layer = SimpleNamespace(enable_moe_block=False, moe=None, has_ple=True, layer_scalar=1)
    layer.input_layernorm = layer.self_attn = layer.post_attention_layernorm = same
    layer.post_feedforward_layernorm = layer.post_per_layer_input_norm = same
    layer.pre_feedforward_layernorm = lambda rows, residual: (rows + residual,) * 2
    layer.per_layer_input_gate = layer.per_layer_projection = lambda rows: (rows, None)
    layer.mlp = lambda rows: ranks.all_reduce(rows @ shards[ranks.rank_in_group])
    layer.ffn_boundary = SimpleNamespace(sum_part=lambda rows, *others: rows)

    def step() -> None:
        own, own_extra, own_expected = (
            torch.split(x, counts)[ranks.attn_dp_rank] for x in (stream, extra, expected)
        )
        batch = SimpleNamespace(dp_padding_mode=None, dp_local_start_pos=None)
        batch.global_num_tokens_gpu = torch.tensor(counts)
        if method == "forward":
            output, _ = Gemma4DecoderLayer.forward(layer, None, own, own_extra, batch)
            torch.testing.assert_close(output, own_expected, atol=1e-3, rtol=1e-3)
        else:
            # The layer's boundaries gather the input, and later take this rank's rows back.
            output = Gemma4DecoderLayer._next_stream(layer, 2 * stream, 2 * own, own_extra, batch)
            torch.testing.assert_close(output, expected, atol=1e-3, rtol=1e-3)

    with contextlib.ExitStack() as stack:
        names: Any = ranks.in_dp_attention() | {"get_global_dp_buffer_len": lambda: sum(counts)}
        names["get_local_dp_buffer_len"] = lambda: counts[ranks.attn_dp_rank]
        stack.enter_context(mock.patch.multiple(dp_attention, create=True, **names))
        stack.enter_context(mock.patch.object(runtime_context, "get_parallel", lambda: ranks))
        ranks.run(step)


def probe(*targets: str) -> None:
    for target in targets:
        if target.endswith(".__init__"):
            build_as_rank_3(target)
        elif "Gemma4Attention" in target:
            attend_to_nothing()
        else:
            answer_on_every_rank(target.rpartition(".")[2])
