"""At TP4/DP2, every rank gets the experts' sum for its own rows of each half of an overlapped prefill."""

import contextlib
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from ..shared.ranks_probe import Ranks

# The token ids of each DP rank's two halves. A token's hidden state is its id.
HALVES: list[list[list[int]]] = [[[1, 2], [3, 4, 5, 6]], [[], [7, 8]]]


def half(ids: list[int]) -> Any:
    from sglang.srt.layers.dp_attention import DpPaddingMode

    batch = SimpleNamespace(input_ids=torch.tensor(ids, dtype=torch.int64), tbo_padded_len=len(ids))
    batch.dp_padding_mode = DpPaddingMode.SUM_LEN
    batch.dp_local_start_pos = batch.residual_stream = None
    return batch


def through_the_experts(ranks: Ranks, batch: Any) -> Any:
    from sglang.srt.batch_overlap.operations import _StateDict
    from sglang.srt.models.deepseek_v4 import DeepseekV4DecoderLayer as Layer

    def experts(hidden: Any, batch: Any, input_ids: Any, **options: Any) -> Any:
        """The shards of four ranks add up to ten times the product."""
        return hidden * input_ids[:, None] * (ranks.rank_in_group + 1)

    ranks.own.batch, state = batch, _StateDict()
    state.update({"forward_batch": batch, "tbo_subbatch_index": 0})
    state.hidden_states_mlp_input = batch.input_ids[:, None].float()
    for step in (Layer.op_gather_a, Layer.op_gather_b, Layer.op_moe, Layer.op_combine_a, Layer.op_combine_b):
        step(SimpleNamespace(mlp=experts), state)
    return state.hidden_states_mlp_output


def probe(*targets: str) -> None:
    from sglang.srt import distributed
    from sglang.srt.batch_overlap import operations, operations_strategy, two_batch_overlap
    from sglang.srt.layers import dp_attention
    from sglang.srt.models import deepseek_v4

    ranks = Ranks()

    def prefill() -> None:
        halves = [half(ids) for ids in HALVES[ranks.attn_dp_rank]]
        batch = mock.MagicMock(tbo_children=halves, global_num_tokens_cpu=[6, 2])
        model = mock.MagicMock(start_layer=0, end_layer=1)
        deepseek_v4.DeepseekV4Model._forward_layers_tbo(model, None, torch.zeros(0), batch)
        for each, (first, second) in zip(halves, zip(*HALVES, strict=True), strict=True):
            assert each.global_num_tokens_cpu == [len(first), len(second)], "a group is counted twice"
            assert each._tbo_global_input_ids.tolist() == first + second
            # Later releases leave the rest to their layer boundaries.
            if hasattr(deepseek_v4, "get_tbo_persistent_buffer"):
                assert (
                    through_the_experts(ranks, each).flatten().tolist() == (10 * each.input_ids**2).tolist()
                )

    def stubs(names: str) -> dict[str, Any]:
        return {name: mock.MagicMock() for name in names.split()}

    streams = stubs("get_dp_tbo_comm_stream _tbo_event")
    in_model = {
        "get_parallel": lambda: ranks,
        "get_tp_group": lambda: ranks,
        "get_global_dp_buffer_len": lambda: ranks.own.batch.global_dp_buffer_len,
        "get_local_dp_buffer_len": lambda: ranks.own.batch.tbo_padded_len,
        "get_dp_global_num_tokens": lambda: ranks.own.batch.global_num_tokens_cpu,
    }
    if hasattr(deepseek_v4, "get_tbo_persistent_buffer"):
        in_model["get_tbo_persistent_buffer"] = lambda *args: torch.full(args[1:3], float("nan"))
    merge = {"_model_forward_tbo_merge_outputs": lambda *args: (None, None)}
    with contextlib.ExitStack() as stack:
        for module, names in (
            (torch.cuda, stubs("stream current_stream")),
            (distributed, {"tensor_model_parallel_all_reduce": ranks.all_reduce}),
            (dp_attention, ranks.in_dp_attention() | streams),
            (deepseek_v4, in_model | streams | stubs("get_forward get_moe_a2a_backend")),
            (operations, stubs("execute_overlapped_operations")),
            (operations_strategy, stubs("OperationsStrategy")),
            (operations_strategy, stubs("compute_moe_deepseek_v4_layer_operations_strategy_tbo")),
            (two_batch_overlap, merge | stubs("_model_forward_filter_inputs _model_forward_tbo_merge_key")),
        ):
            stack.enter_context(mock.patch.multiple(module, create=True, **names))
        ranks.run(prefill)
