"""DP rank 1 gets its own rows of the routed experts, whichever graph ran."""

import contextlib
import inspect
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


def replay_prefill(batch: Any, bucket: int) -> None:
    from sglang.srt.model_executor.runner import prefill_cuda_graph_runner as module

    padded = mock.MagicMock(input_ids=torch.zeros(bucket))
    # Later releases return a second value.
    padded.__iter__.return_value = [padded, None]
    runner = mock.MagicMock(enable_cp_bcg_capture=False, **{"load_batch.return_value": padded})
    with mock.patch.object(module, "maybe_publish_prefill_shared_read_done"):
        module.PrefillCudaGraphRunner.execute(runner, batch)


def own_rows(tokens: list[int], in_graph: bool, bucket: int = 0, **decode_graph: Any) -> Any:
    """The start and length of rank 1's rows, after a step with these tokens on each rank."""
    from sglang.srt.layers import dp_attention
    from sglang.srt.model_executor import model_runner
    from sglang.srt.runtime_context import get_context

    def step(batch: Any, *args: Any) -> Any:
        if bucket:
            replay_prefill(batch, bucket)
        return mock.Mock(can_run_graph=in_graph)

    def read_back(forward_batch: Any, can_run_graph: bool, cuda_graph_batch: int, **options: Any) -> Any:
        return dp_attention.get_dp_local_slice_cpu(forward_batch, can_run_graph, cuda_graph_batch)

    runner = mock.MagicMock(is_draft_worker=False, enable_elastic_ep=False, _forward_raw=step)
    runner.msprobe_debugger = None
    runner.decode_cuda_graph_runner = SimpleNamespace(**decode_graph)
    batch = mock.MagicMock(global_num_tokens_cpu=tokens, prefill_graph_rows=None)
    stubs = "build_step_span_name get_global_expert_distribution_recorder KvWeightVersionRecord"
    with contextlib.ExitStack() as stack:
        stack.enter_context(get_context().override_server_args())
        for module, names in (
            (dp_attention, {"get_attention_dp_rank": lambda: 1, "dp_slot_in": lambda counts: 1}),
            (model_runner, {name: mock.MagicMock() for name in stubs.split()}),
            (model_runner, {"get_global_experts_capturer": lambda: mock.Mock(on_forward_end=read_back)}),
        ):
            stack.enter_context(mock.patch.multiple(module, create=True, **names))
        return inspect.unwrap(model_runner.ModelRunner.forward)(runner, batch).routed_experts_output


def probe(*targets: str) -> None:
    assert own_rows([9, 9], in_graph=True, bucket=16) == (16, 9), "before the first decode"
    assert own_rows([9, 9], in_graph=True, bucket=16, bs=4) == (16, 9), "after a decode"
    assert own_rows([9, 6], in_graph=True, bs=4, captured_req_width=3) == (12, 6), "verify"
    ragged = {"ragged_verify_mode": True, "_ragged_graph_size": 8}
    assert own_rows([7, 5], in_graph=True, bucket=0, bs=4, captured_req_width=3, **ragged) == (8, 5), (
        "ragged verify"
    )
    assert own_rows([3, 2], in_graph=True, bs=4, captured_req_width=1) == (4, 2), "decode"
    assert own_rows([9, 6], in_graph=False, bs=4, captured_req_width=3) == (9, 6), "eager"
