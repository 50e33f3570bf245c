"""After a Nemotron-H mixer has skipped an idle rank's pad rows, the next stage can read its input."""

from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


def boundary_on(stream: Any) -> Any:
    """A stage on one rank, which may finish by itself or through its exit."""
    from sglang.srt.layers.layer_boundary.residual.stream import Contribution

    def prepare(hidden_states: torch.Tensor, batch: Any) -> torch.Tensor:
        stream.write(hidden_states)
        return torch.nn.functional.normalize(hidden_states)

    def finish(output: torch.Tensor, *batch: Any) -> Any:
        stream.pending = Contribution(output, mock.Mock())
        return output

    boundary = mock.MagicMock(prepare=prepare, finish=finish)
    boundary.exit.return_value.__enter__.return_value.finish = finish
    return boundary


def probe(*targets: str) -> None:
    from sglang.srt.layers.layer_boundary.residual.stream import ResidualStream
    from sglang.srt.model_executor.forward_batch_info import ForwardMode
    from sglang.srt.models.nemotron_h import NemotronHAttnLikeDecoderLayer

    rows, stream = torch.ones(2, 8), ResidualStream()
    batch = SimpleNamespace(forward_mode=ForwardMode.IDLE, input_ids=rows[:, 0])
    layer = SimpleNamespace(boundary=boundary_on(stream))
    output = NemotronHAttnLikeDecoderLayer.forward(layer, hidden_states=rows, forward_batch=batch)
    contribution, residual = stream.input(output)
    assert (contribution + residual).tolist() == rows.tolist()
