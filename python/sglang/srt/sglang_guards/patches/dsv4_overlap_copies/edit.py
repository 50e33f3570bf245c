"""DeepSeek-V4's gather and sum around its experts, for the two halves of an overlapped prefill."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch, before, original, replace
from ...patching.upstream_fixes import has

if TYPE_CHECKING:
    import torch
    from sglang.srt.layers.dp_attention import (
        _tbo_event,
        dp_gather_replicate,
        dp_scatter,
        get_dp_tbo_comm_stream,
    )
    from sglang.srt.runtime_context import get_parallel

_FILE = "srt/models/deepseek_v4.py"
# Later releases leave the gather and the sum to their layer boundaries.
_OWN_GATHER = (_FILE, "get_tbo_persistent_buffer")


def count_each_group_once(child: Any, sizes: list[int], gids: Any) -> None:
    # The ranks of an attention group hold the same rows, so the group has one share of the gather.
    if (copies := get_parallel().attn_tp_size) > 1:
        batch, gids = child, torch.cat(gids.split(sizes)[::copies])
        batch.global_num_tokens_cpu = sizes[::copies]
        batch.global_num_tokens_gpu = batch.global_num_tokens_gpu[::copies].contiguous()
        batch.global_dp_buffer_len = len(gids)


def gather_one_copy(global_hidden: Any, local: Any, fb: Any) -> None:
    if get_parallel().attn_tp_size > 1:
        # Attention has summed these rows already.
        dp_gather_replicate(global_hidden, local, fb)
    else:
        original()


def sum_for_every_copy(state: Any, global_out: Any, local_out: Any) -> None:
    if get_parallel().attn_tp_size > 1:
        from sglang.srt.distributed import tensor_model_parallel_all_reduce

        # A reduce-scatter would give each row to one rank, and all ranks of its group need it.
        half, stream = state, get_dp_tbo_comm_stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            dp_scatter(local_out, tensor_model_parallel_all_reduce(global_out), half.get("forward_batch"))
        summed = _tbo_event(("combine", half.get("tbo_subbatch_index")))
        half.update({"combine_event": stream.record_event(summed)})
    else:
        original()


PATCH = Patch(
    name="dsv4-overlap-copies",
    group="dsv4",
    models="DeepSeek-V4",
    title="Gather an attention group's rows once in DeepSeek-V4's two-batch overlap",
    reason="With two-batch overlap, attention TP and no all-to-all, DeepSeek-V4 dies or answers wrongly.",
    cause=(
        "The overlapped prefill sizes its gather with a share for each TP rank, adds up what each of them"
        " holds, and scatters the experts' sum the same way. But the ranks of an attention group hold copies"
        " of the same rows. So those rows are doubled, and come back to the wrong ranks."
    ),
    report="https://github.com/sgl-project/sglang/pull/33250",
    edits=(
        Edit(
            _FILE,
            ("DeepseekV4Model._forward_layers_tbo",),
            "self positions hidden_states forward_batch",
            count_each_group_once,
            fixed=has("_._tbo_tp_sizes = _"),
            at=before("_._tbo_global_input_ids = gids"),
        ),
        Edit(
            _FILE,
            ("DeepseekV4DecoderLayer.op_gather_a",),
            "self state",
            gather_one_copy,
            only_with=_OWN_GATHER,
            at=replace("dp_gather_partial(global_hidden, local, fb)"),
        ),
        Edit(
            _FILE,
            ("DeepseekV4DecoderLayer.op_combine_a",),
            "self state",
            sum_for_every_copy,
            only_with=_OWN_GATHER,
            needs=("state.tbo_subbatch_index",),
            at=replace("_.combine_event = dp_reduce_scatterv_async(...)"),
        ),
    ),
    fixed_in="0.5.23",
    mends=Fault("does not belong to a DP gather of width"),
)
