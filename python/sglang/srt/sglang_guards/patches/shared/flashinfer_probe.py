"""Padded batches for FlashInfer's backends, and a wrapper that refuses rows that it did not plan."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

WIDTH = 4


class Wrapper:
    """Refuses a query as FlashInfer's planned wrappers do, and otherwise answers with it."""

    _window_left = -1

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def forward(self, q: torch.Tensor, *args: Any, **options: Any) -> Any:
        if q.shape[0] != self.rows:
            raise ValueError(f"the query has {q.shape[0]} rows, and the plan {self.rows}")
        return q[..., :WIDTH].clone()

    def forward_return_lse(self, q: torch.Tensor, *args: Any, **options: Any) -> Any:
        return self.forward(q), q[..., 0].clone()

    def run(self, q: torch.Tensor, q_rope: torch.Tensor, *args: Any, **options: Any) -> Any:
        assert q_rope.shape[0] == options["out"].shape[0] == q.shape[0]
        return self.forward_return_lse(q) if options.get("return_lse") else self.forward(q)


def steps(decodes: bool) -> Iterator[tuple[Any, int]]:
    """Batches of 4 rows, as DP attention leaves them, and how many of the rows were planned."""
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode

    def step(mode: Any, real: int | None, planned: int, drafts: bool = False) -> tuple[Any, int]:
        rows = torch.arange(4)
        batch = ForwardBatch(mode, 1, rows, rows[:1], rows[:1], rows, 4)
        batch._original_num_tokens = real
        batch.extend_prefix_lens_cpu = [8]
        batch.extend_seq_lens_cpu = [planned] if mode is ForwardMode.EXTEND else None
        batch.spec_info = SimpleNamespace(num_tokens_per_req=planned)
        if drafts:
            batch.mark_forward_metadata_ready()
        return batch, planned

    if decodes:
        yield step(ForwardMode.DECODE, 1, 1, drafts=True)
        yield step(ForwardMode.DECODE, 3, 4)  # Planned after it was padded.
        yield step(ForwardMode.DECODE, None, 4, drafts=True)  # A graph's capture.
    else:
        yield step(ForwardMode.DRAFT_EXTEND_V2, 2, 2, drafts=True)
        yield step(ForwardMode.TARGET_VERIFY, 3, 3)
        yield step(ForwardMode.EXTEND, 3, 3)
        yield step(ForwardMode.EXTEND, 0, 4)  # An idle rank's made-up prompt.
        yield step(ForwardMode.EXTEND, None, 4)


def backend(wrapper: Wrapper, use_ragged: bool = False, no_prefix: bool = False) -> Any:
    made = mock.MagicMock(prefill_uses_dequant_workspace=False, decode_uses_dequant_workspace=False)
    made._get_wrapper_idx.return_value = 0
    made.prefill_wrapper_ragged = made.ragged_wrapper = wrapper
    made.chunk_ragged_wrappers = [wrapper]
    plan = made.forward_metadata
    plan.prefill_wrapper = plan.decode_wrapper = wrapper
    plan.prefill_wrappers = plan.decode_wrappers = plan.ragged_wrappers = [wrapper]
    plan.use_ragged, plan.extend_no_prefix = use_ragged, no_prefix
    plan.cp_wrapper = plan.swa_out_cache_loc = None
    return made


def attend(method: Any, made: Any, batch: Any, planned: int, rope: int = 0, stores: bool = True) -> None:
    layer = mock.Mock(tp_q_head_num=1, tp_k_head_num=1, tp_v_head_num=1, is_cross_attention=False)
    layer.head_dim, layer.v_head_dim = WIDTH + rope, WIDTH
    q = torch.arange(1.0, 1 + 4 * WIDTH).view(4, 1, WIDTH)
    k, ropes = -q, {"q_rope": q[..., :rope], "k_rope": q[..., :rope]} if rope else {}
    result = method(made, q, k, k, layer, batch, **ropes)
    output, *lse = result if isinstance(result, tuple) else (result,)
    expected = q * (torch.arange(4) < planned).view(4, 1, 1)
    assert torch.equal(output.view_as(q), expected)
    assert all(torch.equal(each, expected[..., 0]) for each in lse)
    assert stores == any(given is k for call in made.mock_calls for given in call.args)
