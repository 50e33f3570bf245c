"""A hybrid model's idle rank becomes a verify step only if it was given rows to verify."""

from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


class Settled(Exception):
    """Ends the step once its mode is chosen. The rest of it needs a model."""


def mode_beside(peer_rows: list[int]) -> Any:
    from sglang.srt.model_executor import forward_batch_info
    from sglang.srt.runtime_context import get_context
    from sglang.srt.speculative.spec_info import SpecInputType

    nothing = torch.arange(0, device="cuda")
    idle = forward_batch_info.ForwardMode.IDLE
    batch = forward_batch_info.ForwardBatch(idle, 0, nothing, nothing, nothing, nothing, 0)
    batch.spec_info = SimpleNamespace(
        spec_input_type=SpecInputType.EAGLE_VERIFY, num_tokens_per_req=2, is_draft_input=lambda: False
    )
    batch.global_num_tokens_cpu = batch.global_num_tokens_for_logprob_cpu = [0, *peer_rows]
    modes = forward_batch_info.DpPaddingMode
    padding = modes.MAX_LEN if all(peer_rows) else modes.SUM_LEN
    layout = mock.Mock(attn_tp_size=1, attn_cp_size=1, attn_dp_rank=0, lm_head_vp_size=1)
    with (
        get_context().override_server_args(),
        mock.patch.multiple(
            forward_batch_info,
            create=True,
            get_parallel=lambda: layout,
            get_exec=mock.MagicMock(),
            mambaish_config=lambda config: config,
            dp_slot_in=lambda counts: 0,
            set_dp_buffer_len=mock.Mock(),
            set_dp_buffer_len_from_batch=mock.Mock(),
        ),
        mock.patch.object(modes, "get_dp_padding_mode", lambda *args, **kwargs: padding),
        mock.patch.object(type(batch), "_pad_inputs_to_size", side_effect=Settled),
    ):
        try:
            batch.prepare_mlp_sync_batch(mock.MagicMock())
        except Settled:
            return batch.forward_mode.name


def probe(*targets: str) -> None:
    assert mode_beside([2, 2, 2]) == "TARGET_VERIFY"
    assert mode_beside([2, 0, 0]) == "IDLE"
