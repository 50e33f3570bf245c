"""Describes an attention call to the policy, and runs it where the policy says."""

from __future__ import annotations

import functools
from collections.abc import Hashable

import torch
from torch import Tensor
from torch.backends import cuda

from . import (
    backends,
    choice,
    flash3,
    kernels,
    layout,
    log,
    machine,
    pieces,
    private_api,
    recurrence,
    series,
    setting,
    sizes,
)
from .choice import CudnnPreference, Decision, Mode, Route, SdpaCall
from .kernels import Inputs, Kernel

# https://github.com/pytorch/pytorch/pull/191612
_MISREADS_FP32_MASKS = torch.__version__ < "2.14.1"
# https://github.com/pytorch/pytorch/pull/192271
_ADDS_A_BATCH = torch.__version__ >= "2.14"
_MOST_SERIES = 256

_setting = functools.cache(setting.preference)
# Only the first call of a series is looked at closely.
_kernels: dict[Hashable, Kernel] = {}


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
    x = Inputs(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    if (kind := series.of(query, key, value)) is None:
        if _ADDS_A_BATCH and backends.lacks_batch(x):
            return _with_a_batch(x)
        return _kernel_for(x, Mode.UNUSUAL)(x)
    masked = attn_mask is None or series.of_mask(attn_mask, query, key)
    if masked is None or dropout_p or private_api.is_traced():
        return _kernel_for(x, Mode.UNUSUAL)(x)
    facts = kind, masked, is_causal, scale, enable_gqa, private_api.switches(), setting.deterministic()
    if (kernel := _kernels.get(facts)) is None:
        if len(_kernels) >= _MOST_SERIES:
            _kernels.clear()
        kernel = _kernels[facts] = _kernel_for(x, Mode.EAGER)
    return kernel(x)


def forget() -> None:
    """Drops what was learnt from earlier calls, and the settings that were read."""
    _kernels.clear()
    recurrence.forget()
    for cached in (_setting, log.runs_on, log.does_without):
        cached.cache_clear()


def _with_a_batch(x: Inputs) -> Tensor:
    """As torch makes such a call, which it may then give to cuDNN."""
    mask = None if x.mask is None else x.mask[(None,) * (4 - x.mask.dim())]
    query, key, value = (tensor[None] for tensor in x[:3])
    return attend(query, key, value, mask, x.dropout, x.causal, scale=x.scale, enable_gqa=x.gqa)[0]


def _kernel_for(x: Inputs, mode: Mode) -> Kernel:
    """What runs this call, and any other of its series."""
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
        misread = Decision(Route.STAND_IN, "this torch has cuDNN read an FP32 mask as half precision")
        return functools.partial(_run, kernels.math, misread)

    stand_in = backends.stand_in(x, params)
    decision = choice.choose(machine.device(index), _describe(x, stand_in, mode))
    if decision.route is Route.CUDNN:
        log.runs_on("cuDNN", decision.reason)
        return kernels.torchs_choice if is_torchs_choice else kernels.cudnn
    if stand_in is None:
        raise RuntimeError(f"no attention backend is left for this call: {decision.reason}")
    if stand_in is kernels.flash and decision.route is not Route.BY_SIZE:
        log.runs_on("flash", decision.reason, decision.warn)
        return _on_flash  # The CPU bounds a decode step or a small call, so these take the shortest way.
    return functools.partial(_run, stand_in, decision)


def _on_flash(x: Inputs) -> Tensor:
    return layout.as_by_cudnn(x.query, kernels.flash(x))


def _run(stand_in: Kernel, decision: Decision, x: Inputs) -> Tensor:
    """Applies the rules that look at a call's own sizes."""
    by_size = decision.route is Route.BY_SIZE
    suits_flash3 = by_size and stand_in is kernels.flash and sizes.suits_flash3(x.shape)
    if suits_flash3 and flash3.serves(x) and (output := flash3.attend(x)) is not None:
        log.runs_on(flash3.NAME, "the call is large enough to gain")
        return output
    piece, has_room = pieces.cut(stand_in, x)
    if not has_room and decision.route is not Route.STAND_IN:
        log.runs_on("cuDNN", "another kernel would need more memory")
        return kernels.torchs_choice(x)
    name = stand_in.__name__
    if by_size and sizes.pays_for_a_plan(x.shape, name, pieces.count(x, piece), recurrence.count(x)):
        log.runs_on("cuDNN", "the call's shape has recurred enough, or is large enough, to pay for a plan")
        return kernels.torchs_choice(x)
    log.runs_on(name, decision.reason, decision.warn)
    return pieces.run(stand_in, x, piece)


def _with_half_mask(x: Inputs) -> Tensor:
    assert x.mask is not None
    x = x._replace(mask=x.mask.to(x.query.dtype))
    return _kernel_for(x, Mode.UNUSUAL)(x)


def _describe(x: Inputs, stand_in: Kernel | None, mode: Mode) -> SdpaCall:
    shape = x.shape
    one_query = isinstance(shape.queries, int) and shape.queries == 1  # A symbolic length is never 1.
    is_small = not shape.is_symbolic and shape.work <= sizes.SMALL
    if machine.is_deterministic():
        mode = Mode.DETERMINISTIC
    elif type(x.query) is not Tensor and private_api.is_fake(x.query):
        mode = Mode.COMPILED_DYNAMIC if shape.is_symbolic else Mode.COMPILED
    return SdpaCall(one_query, is_small, (stand_in or kernels.math).__name__, _preference(stand_in), mode)


def _preference(stand_in: Kernel | None) -> CudnnPreference:
    """Given that cuDNN is enabled, and that torch or the setting would pick it."""
    if stand_in is None:
        return CudnnPreference.ONLY
    if _setting() is not CudnnPreference.NOTHING:
        return _setting()
    return CudnnPreference.NOTHING if private_api.is_outside_sdpa_kernel() else CudnnPreference.FIRST
