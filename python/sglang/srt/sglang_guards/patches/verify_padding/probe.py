"""With attention TP 2, a request of 3 draft tokens is padded to two requests, and each has a tree."""

import contextlib
import importlib
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from ..shared.padding_probe import idle_verify_batch, model_runner, pad

WIDTH, CONTEXT = 3, 9
# A root with two children.
TREE = {"retrieve_index": [0, 1, 2], "retrieve_next_token": [1, -1, -1], "retrieve_next_sibling": [-1, 2, -1]}
MASK_CELLS, PAD_MASK_CELLS = WIDTH * (CONTEXT + WIDTH), WIDTH * (1 + WIDTH)


def one_request(mask_cells: int = MASK_CELLS) -> Any:
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode

    tokens, request = torch.arange(WIDTH), torch.arange(1)
    batch = ForwardBatch(ForwardMode.TARGET_VERIFY, 1, tokens, request, request + CONTEXT, tokens, CONTEXT)
    batch.positions, batch.spec_info = tokens, idle_verify_batch(WIDTH).spec_info
    batch.seq_lens_cpu = batch.spec_info.seq_lens_cpu = torch.tensor([CONTEXT])
    batch.spec_info.custom_mask = torch.zeros(mask_cells, dtype=torch.bool)
    for name, row in TREE.items():
        setattr(batch.spec_info, name, torch.tensor([row]))
    return batch


def padded_rows(runner: Any, **layout: Any) -> int:
    batch = one_request()
    pad(batch, runner, [WIDTH, 0], attn_tp_size=2, **layout)
    return len(batch.input_ids)


def each_pad_request_has_a_tree() -> None:
    batch = one_request()
    sampled = batch.spec_info
    pad(batch, model_runner(), [WIDTH, 2 * WIDTH], to_longest=True)
    for name, row in TREE.items():
        assert getattr(batch.spec_info, name).tolist() == [row, [-1] * WIDTH]
        assert getattr(sampled, name).tolist() == [row]
    assert batch.spec_info.custom_mask.tolist() == [False] * MASK_CELLS + [True] * PAD_MASK_CELLS
    assert batch.spec_info.seq_lens_cpu.tolist() == [CONTEXT, 1]

    # A mask that has the room is not copied.
    batch, idle = one_request(mask_cells=1000), idle_verify_batch(WIDTH)
    buffer = batch.spec_info.custom_mask
    pad(batch, model_runner(), [WIDTH, 2 * WIDTH], to_longest=True)
    assert batch.spec_info.custom_mask is buffer and len(batch.spec_info.retrieve_next_token) == 2
    pad(idle, model_runner(), [0, 2 * WIDTH], to_longest=True)
    assert idle.spec_info.retrieve_next_token.tolist() == [[-1] * WIDTH] * 2
    assert idle.spec_info.custom_mask.tolist() == [True] * 2 * PAD_MASK_CELLS


def runner_with(target: str) -> Any:
    """A model runner on which this backend has been built, as far as that goes without a model."""
    from sglang.srt.runtime_context import get_context

    path, name = target.removesuffix(".__init__").split(":")
    module = importlib.import_module(path)
    runner = SimpleNamespace(linear_attn_backends=None)
    backend = getattr(module, name)
    checks = {each: mock.Mock() for each in vars(module) if each.startswith(("_validate_", "bound_"))}
    with (
        get_context().override_server_args(),
        mock.patch.dict(vars(module), checks),
        mock.patch.object(backend.__base__, "__init__", return_value=None),
        contextlib.suppress(AttributeError),
    ):
        backend(runner)
    return model_runner(**vars(runner))


def probe(*targets: str) -> None:
    for target in targets:
        if target.endswith("__init__"):
            assert padded_rows(runner_with(target)) == 2 * WIDTH
        else:
            each_pad_request_has_a_tree()
            # Other backends cope with part of a request, and may have no room for more.
            assert padded_rows(model_runner()) == 4
