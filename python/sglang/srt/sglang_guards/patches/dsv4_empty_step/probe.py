"""With no rows, DeepSeek-V4.1 calls no mHC kernel, and still runs its layers for their collectives."""

import importlib
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

STREAMS, WIDTH = 4, 8


def no_rows(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.empty(0, *shape, dtype=dtype, device="cuda")


def assert_like(found: Any, *expected: torch.Tensor) -> None:
    def facts(tensors: Any) -> list[Any]:
        return [(each.shape, each.dtype, each.device) for each in tensors]

    assert facts(found) == facts(expected)


def combine(function: Any, in_layer: bool) -> None:
    streams, pre, owner = no_rows(STREAMS, WIDTH), no_rows(STREAMS, dtype=torch.float32), mock.Mock()
    state = SimpleNamespace(residual=streams, pre=pre)
    result = function(owner, streams, pre, owner.norm) if in_layer else function(owner, state, None)
    assert_like([result], no_rows(WIDTH))


def mix_stats(function: Any, in_layer: bool) -> None:
    weights = [None] * 3 if in_layer else []
    triplet = function(mock.Mock(), no_rows(STREAMS, WIDTH), *weights)
    vector, matrix = no_rows(STREAMS, dtype=torch.float32), no_rows(STREAMS, STREAMS, dtype=torch.float32)
    assert_like(triplet, vector, vector, matrix)


def whole_model(function: Any) -> None:
    from sglang.srt.models import deepseek_v4

    model = mock.Mock(hc_mult=STREAMS, dspark_layers_to_capture=None, norm=lambda rows: rows)
    model._can_run_tbo.return_value = False
    layers = model._forward_layers_hc_pre_from_prev
    layers.return_value = no_rows(STREAMS, WIDTH), no_rows(STREAMS, dtype=torch.float32), None
    tokens, layout = no_rows(dtype=torch.int64), mock.Mock(attn_dp_size=1)
    with mock.patch.multiple(deepseek_v4, get_parallel=lambda: layout, get_attn_backend=mock.Mock()):
        result = function(model, tokens, tokens, SimpleNamespace(), no_rows(WIDTH))
    layers.assert_called_once()
    assert_like(result, no_rows(WIDTH), no_rows(STREAMS * WIDTH))


def probe(*targets: str) -> None:
    from sglang.kernels.ops.layernorm import mhc

    refuse = mock.Mock(side_effect=AssertionError("an mHC kernel was called with no rows"))
    kernels = "hc_combine", "mhc_combine", "hc_mix_stats", "hc_mix_stats_sinkhorn"
    for target in targets:
        path, name = target.split(":")
        function: Any = importlib.import_module(path)
        for part in name.split("."):
            function = getattr(function, part)
        with mock.patch.multiple(mhc, create=True, **dict.fromkeys(kernels, refuse)):
            if "forward" in name:
                whole_model(function)
            else:
                (combine if "combine" in name else mix_stats)(function, in_layer="." in name)
