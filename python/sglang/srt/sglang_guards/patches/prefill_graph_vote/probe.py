"""A rank with a prompt votes for the prefill graph only if it has one."""

import inspect
from typing import Any
from unittest import mock


def vote(runner: Any) -> Any:
    from sglang.srt.managers.scheduler_components import dp_attn
    from sglang.srt.model_executor.forward_batch_info import ForwardMode

    function = dp_attn._local_prefill_cuda_graph_vote
    arguments = {name: mock.MagicMock() for name in inspect.signature(function).parameters}
    arguments["local_batch"].configure_mock(forward_mode=ForwardMode.EXTEND, seq_lens_cpu=None, reqs=[])
    return function(**arguments | {"prefill_graph_runner": runner, "coordinated_prefill": True})


def probe(*targets: str) -> None:
    from sglang.srt.model_executor.runner import EagerRunner, PrefillCudaGraphRunner

    assert vote(EagerRunner.__new__(EagerRunner)) is False
    graphs = mock.MagicMock(**{"can_replay_locally.return_value": True})
    graphs.__class__ = PrefillCudaGraphRunner
    assert vote(graphs) is True
