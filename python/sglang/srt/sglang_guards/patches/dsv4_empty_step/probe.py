"""With no rows, DeepSeek-V4.1 calls no mHC kernel, and still runs its layers for their collectives."""

import pkgutil
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

STREAMS, WIDTH = 4, 8


def no_rows(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.empty(0, *shape, dtype=dtype)


def assert_like(found: Any, *expected: torch.Tensor) -> None:
    def facts(tensors: Any) -> list[Any]:
        return [(each.shape, each.dtype, each.device) for each in tensors]

    assert facts(found) == facts(expected)


def combine(function: Any) -> None:
    state = SimpleNamespace(residual=no_rows(STREAMS, WIDTH), pre=no_rows(STREAMS, dtype=torch.float32))
    with no_kernels():
        assert_like([function(mock.Mock(), state, None)], no_rows(WIDTH))


def combine_in_layer(function: Any) -> None:
    streams, pre, layer = no_rows(STREAMS, WIDTH), no_rows(STREAMS, dtype=torch.float32), mock.Mock()
    with no_kernels():
        assert_like([function(layer, streams, pre, layer.norm)], no_rows(WIDTH))


def mix_stats(function: Any, *weights: Any) -> None:
    with no_kernels():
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
    with (
        no_kernels(),
        mock.patch.multiple(deepseek_v4, get_parallel=lambda: layout, get_attn_backend=mock.Mock()),
    ):
        result = function(model, tokens, tokens, SimpleNamespace(), no_rows(WIDTH))
    layers.assert_called_once()
    assert_like(result, no_rows(WIDTH), no_rows(STREAMS * WIDTH))


def no_kernels() -> Any:
    from sglang.kernels.ops.layernorm import mhc

    refuse = mock.Mock(side_effect=AssertionError("an mHC kernel was called with no rows"))
    kernels = [name for name in vars(mhc) if name.endswith("hc_combine") or name.startswith("hc_mix_stats")]
    return mock.patch.multiple(mhc, **dict.fromkeys(kernels, refuse))


def probe(*targets: str) -> None:
    for target in targets:
        if "forward" in target:
            whole_model(pkgutil.resolve_name(target))
        elif target.endswith(":_combine"):
            combine(pkgutil.resolve_name(target))
        elif target.endswith("_combine"):
            combine_in_layer(pkgutil.resolve_name(target))
        elif target.endswith("_impl"):
            mix_stats(pkgutil.resolve_name(target))
        else:
            mix_stats(pkgutil.resolve_name(target), None, None, None)
