"""Where a DP rank's rows are among the routed experts that a CUDA graph has recorded for all ranks."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, after, original, replace


def note_prefill_rows(forward_batch: Any, static_num_tokens: int) -> None:
    forward_batch.prefill_graph_rows = static_num_tokens


def rows_of_each_rank(self: Any, forward_batch: Any) -> Any:
    # A graph gives every DP rank the rows that it was captured for: its tokens, not its requests.
    runner, graph_rows = self.decode_cuda_graph_runner, getattr(forward_batch, "prefill_graph_rows", None)
    if graph_rows is None and getattr(runner, "ragged_verify_mode", False):
        graph_rows = runner._ragged_graph_size
    return graph_rows or (original() or 0) * getattr(runner, "captured_req_width", 1)


PATCH = Patch(
    name="routed-experts-rows",
    group="moe",
    models="Any with experts",
    title="Find a DP rank's routed experts by the graph that ran",
    reason="After a prefill graph, a server that returns routed experts dies, or returns other tokens'.",
    cause=(
        "The experts of all DP ranks are recorded in one buffer, in which a graph gives each rank the same"
        " number of rows. `ModelRunner.forward` always takes the decode graph's last batch size for that"
        " number. It is `None` before the first decode, stale after a prefill graph, and too small after a"
        " verify graph, which has several rows for each request."
    ),
    report="https://github.com/sgl-project/sglang/issues/30712",
    edits=(
        Edit(
            "srt/model_executor/runner/prefill_cuda_graph_runner.py",
            ("PrefillCudaGraphRunner.execute",),
            "self forward_batch kwargs",
            note_prefill_rows,
            at=after("static_num_tokens = _"),
        ),
        Edit(
            "srt/model_executor/model_runner.py",
            ("ModelRunner.forward",),
            "self forward_batch skip_attn_backend_init? pp_proxy_tensors reinit_attn_backend?"
            " split_forward_count?",
            rows_of_each_rank,
            at=replace("_.routed_experts_output = _", "getattr(_.decode_cuda_graph_runner, 'bs', None)"),
        ),
    ),
    mends=Fault(
        r"unsupported operand type\(s\) for \*: 'int' and 'NoneType'",
        raised_in=(("srt/layers/dp_attention.py", "get_dp_local_slice_cpu"),),
    ),
)
