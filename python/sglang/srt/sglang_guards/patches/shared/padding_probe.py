"""Runs DP attention's padding on DP rank 0's batch of a hybrid model, with no peers and no weights."""

import contextlib
from typing import Any
from unittest import mock

import torch


class Padded(Exception):
    """Ends the step once its batch is padded."""


def model_runner(**facts: Any) -> Any:
    runner = mock.MagicMock(**{"verifies_whole_requests": False, **facts})
    runner.attn_backend.get_cuda_graph_seq_len_fill_value.return_value = 1
    runner.spec_algorithm.is_dspark.return_value = False
    return runner


def pad(batch: Any, runner: Any, counts: list[int], to_longest: bool = False, **layout: int) -> None:
    """`counts` are the rows of each DP rank."""
    from sglang.srt.batch_overlap.two_batch_overlap import TboForwardBatchPreparer
    from sglang.srt.model_executor import forward_batch_info
    from sglang.srt.runtime_context import get_context

    batch.global_num_tokens_cpu = batch.global_num_tokens_for_logprob_cpu = counts
    batch.global_num_tokens_gpu = torch.tensor(counts)
    backend = runner.attn_backend
    backend.get_cpu_graph_seq_len_fill_value = backend.get_cuda_graph_seq_len_fill_value
    modes = forward_batch_info.DpPaddingMode
    padding = modes.MAX_LEN if to_longest else modes.SUM_LEN
    sizes = {"attn_tp_size": 1, "attn_cp_size": 1, "attn_dp_rank": 0, "lm_head_vp_size": 1, **layout}
    with (
        get_context().override_server_args(),
        mock.patch.multiple(
            forward_batch_info,
            create=True,
            _is_cpu=True,  # Pinned memory takes a GPU.
            get_parallel=lambda: mock.Mock(**sizes),
            get_exec=mock.MagicMock(),
            mambaish_config=lambda config: config,
            dp_slot_in=lambda counts: 0,
            set_dp_buffer_len=mock.Mock(),
            set_dp_buffer_len_from_batch=mock.Mock(),
            write_host_ints=mock.Mock(),
        ),
        mock.patch.object(modes, "get_dp_padding_mode", lambda *args, **kwargs: padding),
        mock.patch.object(TboForwardBatchPreparer, "prepare", side_effect=Padded),
        contextlib.suppress(Padded),
    ):
        batch.prepare_mlp_sync_batch(runner)


def idle_verify_batch(width: int) -> Any:
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode
    from sglang.srt.speculative.eagle_info import EagleVerifyInput

    nothing = torch.arange(0)
    batch = ForwardBatch(ForwardMode.IDLE, 0, nothing, nothing, nothing, nothing, 0)
    batch.positions, batch.spec_info = nothing, EagleVerifyInput.create_idle_input(2, 2, width, "cpu")
    return batch
