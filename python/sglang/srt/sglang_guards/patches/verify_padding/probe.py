"""With attention TP 2, a request of 3 draft tokens is padded to two requests, where 4 rows would not do."""

import contextlib
import importlib
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch


class Padded(Exception):
    """Ends the step once the counts are settled. The rest of it needs a model."""


def padded_counts(runner: Any, lm_head_vp_size: int = 1) -> list[int]:
    from sglang.srt.model_executor import forward_batch_info
    from sglang.srt.speculative.spec_info import SpecInputType

    def stop(prefills: bool, counts: list[int]) -> None:
        raise Padded(counts)

    tokens, request = torch.arange(3, device="cuda"), torch.arange(1, device="cuda")
    mode = forward_batch_info.ForwardMode.TARGET_VERIFY
    batch = forward_batch_info.ForwardBatch(mode, 1, tokens, request, request + 9, tokens, 9)
    batch.spec_info = SimpleNamespace(spec_input_type=SpecInputType.EAGLE_VERIFY, num_tokens_per_req=3)
    batch.global_num_tokens_cpu = batch.global_num_tokens_for_logprob_cpu = [3, 0]
    layout = SimpleNamespace(attn_tp_size=2, lm_head_vp_size=lm_head_vp_size)
    with (
        mock.patch.object(forward_batch_info, "get_parallel", lambda: layout),
        mock.patch.object(forward_batch_info.DpPaddingMode, "get_dp_padding_mode", stop),
    ):
        try:
            batch.prepare_mlp_sync_batch(runner)
        except Padded as padded:
            counts = padded.args[0]
    return list(counts)


def runner_of(target: str) -> Any:
    """A model runner for which this backend was built, as far as that goes without a model."""
    from sglang.srt.runtime_context import get_context

    path, name = target.removesuffix(".__init__").split(":")
    module, runner = importlib.import_module(path), SimpleNamespace(linear_attn_backends=None)
    backend = getattr(module, name)
    checks = {each: mock.Mock() for each in vars(module) if each.startswith(("_validate_", "bound_"))}
    with (
        get_context().override_server_args(),
        mock.patch.dict(vars(module), checks),
        mock.patch.object(backend.__base__, "__init__", return_value=None),
        contextlib.suppress(AttributeError),
    ):
        backend(runner)
    return runner


def probe(*targets: str) -> None:
    for target in targets:
        asks = SimpleNamespace(verifies_whole_requests=True)
        runner = runner_of(target) if target.endswith("__init__") else asks
        assert padded_counts(runner) == [6, 0]
        assert padded_counts(runner, lm_head_vp_size=4) == [4, 0]
    # Other backends cope with part of a request, and may have no room for more.
    assert padded_counts(SimpleNamespace()) == [4, 0]
