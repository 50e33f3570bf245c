"""At attention TP 2, DeepSeek-V4 plans attention for each batch that it runs, and for no other half."""

from unittest import mock

import torch


def is_planned(mode_name: str, is_half: bool) -> bool:
    from sglang.srt.layers.attention import deepseek_v4_backend as module
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode

    mode, one, rows = ForwardMode[mode_name], torch.ones(1, dtype=torch.int64), torch.arange(4)
    batch = ForwardBatch(mode, 1, rows, one, one, rows, 1)
    batch.positions, batch.global_forward_mode = rows, mode
    batch.tbo_parent_token_range = (0, 3) if is_half else None
    backend = mock.MagicMock(forward_metadata=None)
    with mock.patch.multiple(
        module, create=True, get_parallel=lambda: mock.Mock(attn_tp_size=2), is_cp_active=lambda batch: True
    ):
        module.DeepseekV4AttnBackend.init_forward_metadata(backend, batch)
    return backend.forward_metadata is not None


def probe(*targets: str) -> None:
    for mode in ("DECODE", "TARGET_VERIFY", "EXTEND"):
        assert is_planned(mode, is_half=False)
        assert is_planned(mode, is_half=True) == (mode == "EXTEND"), f"a padded half of a {mode} batch"
