"""A draft model without all-to-all gets every rank's token count, and its DeepEP target only its own."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock


def call(function: Callable[..., Any], *args: Any, **newer: Any) -> None:
    """With those of the `newer` arguments that this release takes."""
    function(*args, **{name: newer[name] for name in newer.keys() & inspect.signature(function).parameters})


def probe(*targets: str) -> None:
    from sglang.srt.managers.scheduler_components import dp_attn
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch
    from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
    from sglang.srt.utils import common

    own = {"num_tokens": 9, "num_tokens_for_logprob": 1}
    vote = mock.Mock(global_num_tokens=[4, 9], global_num_tokens_for_logprob=[2, 1], **own)
    batch = SimpleNamespace(spec_algorithm=SpeculativeAlgorithm.EAGLE)
    batch.dp_spec_prefill_coordination_applied, batch.dp_spec_prefill_coordination_prefills = False, None
    call(dp_attn._update_gather_batch, batch, vote, False, draft_require_mlp_tp_gather=True)
    for is_draft, rows, sampled in ((True, [4, 9], [2, 1]), (False, [9], [1])):
        step = mock.Mock(spec_info=None)
        with mock.patch.object(common, "require_mlp_tp_gather", create=True, return_value=is_draft):
            call(ForwardBatch.init_mlp_sync_metadata, step, batch, "cpu", is_draft_worker=is_draft)
        assert step.global_num_tokens_cpu == step.global_num_tokens_gpu.tolist() == rows, "the wrong counts"
        assert step.global_num_tokens_for_logprob_cpu == sampled
