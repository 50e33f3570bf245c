"""A padded idle batch leaves a Nemotron-H mixer stage the way a busy one does, with zeros for an output."""

from types import SimpleNamespace
from unittest import mock

import torch


def probe(*targets: str) -> None:
    from sglang.srt.model_executor.forward_batch_info import ForwardMode
    from sglang.srt.models.nemotron_h import NemotronHAttnLikeDecoderLayer

    rows = torch.ones(2, 8, device="cuda")
    boundary = mock.Mock(spec=["prepare", "finish"], plan=None, **{"prepare.return_value": rows})
    batch = SimpleNamespace(forward_mode=ForwardMode.IDLE, input_ids=rows[:, 0])
    layer = SimpleNamespace(boundary=boundary)
    output = NemotronHAttnLikeDecoderLayer.forward(layer, hidden_states=rows, forward_batch=batch)
    assert output is boundary.finish.return_value, "the stage was never finished"
    assert boundary.finish.call_args.args[0].tolist() == [[0] * 8] * 2
