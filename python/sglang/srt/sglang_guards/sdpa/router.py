"""Describes an attention call to the policy, and runs it where the policy says."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda

from . import (
    backends,
    choice,
    cudnn_faults,
    fastest,
    kernels,
    log,
    machine,
    private_api,
    rivals,
    series,
    setting,
    sizes,
)
from .choice import Call, CudnnPreference, Mode, Route
from .kernels import Inputs, Kernel
from .plans import builder
from .private_api import flash_attention, flash_is_enabled, is_outside_sdpa_kernel

# https://github.com/pytorch/pytorch/pull/191612
_MISREADS_FP32_MASKS = torch.__version__ < "2.14.1"
# https://github.com/pytorch/pytorch/pull/192271
_ADDS_A_BATCH = torch.__version__ >= "2.14"
_MOST_REMEMBERED = 256

_setting = functools.cache(setting.preference)
_shares_plans = functools.cache(setting.share_plans)
# Only the first call of a series is looked at closely.
_kernels: dict[Hashable, Kernel] = {}
_flash_takes: dict[Hashable, bool] = {}


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    kind, is_short = series.of(query, key, value)
    if is_short and attn_mask is None and is_outside_sdpa_kernel() and flash_is_enabled():
        options = kind, is_causal, scale, enable_gqa
        if (takes_it := _flash_takes.get(options)) is None:
            x = Inputs(query, key, value, None, 0.0, is_causal, scale, enable_gqa)
            takes_it = _remember(_flash_takes, options, _goes_straight_to_flash(x))
        if takes_it:
            output = flash_attention(query, key, value, dropout_p, is_causal, scale=scale)[0]
            if (as_by_cudnn := kernels.laid_out_as_by_cudnn(query, output)) is output:
                return output
            params = cuda.SDPAParams(query, key, value, None, dropout_p, is_causal, enable_gqa)
            return as_by_cudnn if backends.picks_cudnn(params) else output

    x = Inputs(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    if kind is None:
        if _ADDS_A_BATCH and backends.lacks_batch(x):
            return _with_a_batch(x)
        return _kernel_for(x, Mode.UNUSUAL)(x)
    masked = attn_mask is None or series.of_mask(attn_mask, query, key)
    if masked is None or dropout_p or private_api.is_traced():
        return _kernel_for(x, Mode.UNUSUAL)(x)
    facts = kind, is_short, masked, x[5:], private_api.switches(), setting.deterministic()
    return (_kernels.get(facts) or _kernel_for_series(x, facts))(x)


def _with_a_batch(x: Inputs) -> Tensor:
    """As torch makes such a call, which it may then give to cuDNN."""
    mask = None if x.mask is None else x.mask[(None,) * (4 - x.mask.dim())]
    query, key, value = (tensor[None] for tensor in x[:3])
    return attend(query, key, value, mask, x.dropout, x.causal, scale=x.scale, enable_gqa=x.gqa)[0]


def _kernel_for_series(x: Inputs, facts: Hashable) -> Kernel:
    """`facts` are all that the choice rests on, except for whether the math kernel has room."""
    if backends.is_plain(x) and backends.stand_in(x, x.params()) is kernels.math:
        facts = facts, sizes.math_fits(x.shape)
    return _kernels.get(facts) or _remember(_kernels, facts, _kernel_for(x, Mode.EAGER))


def _goes_straight_to_flash(x: Inputs) -> bool:
    """Given a decode step or a small call. The CPU bounds those, so they could not afford a closer look."""
    if _setting() is CudnnPreference.ONLY or not (backends.is_plain(x) and backends.may_fuse(x)):
        return False
    index = x.query.get_device()
    backends.settle_priority(index)  # Later, it could overwrite an order that the caller has set.
    if not cuda.can_use_flash_attention(x.params()):
        return False
    log.runs_on("flash", *choice.for_short_call(machine.device(index), x.query.shape[2] == 1)[1:])
    if backends.picks_cudnn(x.params()):
        _get_cudnn_ready(index)
    return True


def forget() -> None:
    """Drops what was learnt from earlier calls, and the settings that were read."""
    _kernels.clear()
    _flash_takes.clear()
    for cached in (_setting, _shares_plans, rivals.card, log.runs_on, log.does_without):
        cached.cache_clear()


def _remember(table: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(table) >= _MOST_REMEMBERED:
        table.clear()
    table[key] = value
    return value


def _kernel_for(x: Inputs, mode: Mode) -> Kernel:
    if not backends.is_plain(x):
        return kernels.torchs_choice
    index = x.query.get_device()
    backends.settle_priority(index)
    params = x.params()
    is_torchs_choice = backends.picks_cudnn(params)
    if not (
        is_torchs_choice or (_setting() is CudnnPreference.ONLY and cuda.can_use_cudnn_attention(params))
    ):
        return kernels.torchs_choice

    if 0 in x.query.shape or 0 in x.value.shape:
        return kernels.math  # For an empty batch, torch 2.11's cuDNN attention returns None.
    if x.mask is not None and x.mask.dtype is torch.float32 and _MISREADS_FP32_MASKS:
        if not cuda.math_sdp_enabled():  # type: ignore[no-untyped-call]
            return _with_half_mask
        log.runs_on("math", "this torch has cuDNN read an FP32 mask as half precision")
        return functools.partial(kernels.in_place_of_cudnn, kernels.math)

    stand_in = backends.stand_in(x, params)
    call = Call(x.shape, (stand_in or kernels.math).__name__, _preference(stand_in), _mode(x, mode))
    route, reason, warn = choice.choose(machine.device(index), call)
    if route is Route.CUDNN:
        log.runs_on("cuDNN", reason, warn)
        return kernels.torchs_choice if is_torchs_choice else kernels.cudnn
    if stand_in is None:
        raise RuntimeError(f"no attention backend is left for this call: {reason}")
    log.runs_on(stand_in.__name__, reason, warn)
    if route is Route.STAND_IN:
        return functools.partial(kernels.in_place_of_cudnn, stand_in)
    _get_cudnn_ready(index)
    return fastest.Fastest(index, stand_in, _shares_plans())


def _get_cudnn_ready(index: int) -> None:
    """That holds up other launches, so it is done where torch would have: in a server, during the warmup."""
    is_wanted = _setting() is CudnnPreference.NOTHING and not setting.deterministic()
    if is_wanted and not cudnn_faults.builds_no_plan(machine.device(index)):
        builder.get_ready(index)


def _with_half_mask(x: Inputs) -> Tensor:
    assert x.mask is not None
    x = x._replace(mask=x.mask.to(x.query.dtype))
    return _kernel_for(x, Mode.UNUSUAL)(x)


def _mode(x: Inputs, otherwise: Mode) -> Mode:
    if setting.deterministic() or torch.are_deterministic_algorithms_enabled():
        return Mode.DETERMINISTIC
    if type(x.query) is not Tensor and private_api.is_fake(x.query):
        dynamic = any(isinstance(size, torch.SymInt) for size in x.shape)
        return Mode.COMPILED_DYNAMIC if dynamic else Mode.COMPILED
    return otherwise


def _preference(stand_in: Kernel | None) -> CudnnPreference:
    """Given that cuDNN is enabled, and that torch or the setting would pick it."""
    if stand_in is None:
        return CudnnPreference.ONLY
    if _setting() is not CudnnPreference.NOTHING:
        return _setting()
    return CudnnPreference.NOTHING if is_outside_sdpa_kernel() else CudnnPreference.FIRST
