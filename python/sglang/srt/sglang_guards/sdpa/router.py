"""Describes an attention call to the policy, and runs it where the policy says."""

from __future__ import annotations

import functools
import logging
import threading
from collections.abc import Callable

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.backends import cuda
from torch.nn.attention import SDPBackend

from ..policy import sdpa_costs, sdpa_setting
from ..policy.sdpa_choice import Call, Chooser, Decision, Mode, Route, Wish, for_short_call
from ..policy.sdpa_costs import Shape
from . import kernels, machine, shared_plan
from .kernels import Inputs

_Kernel = Callable[[Inputs], Tensor]

_CUDNN, _FLASH = SDPBackend.CUDNN_ATTENTION.value, SDPBackend.FLASH_ATTENTION.value
_EFFICIENT, _MATH = SDPBackend.EFFICIENT_ATTENTION.value, SDPBackend.MATH.value
_RESHAPED = Decision(Route.OTHER, "it can take the call once its inputs are adapted")

logger = logging.getLogger(__package__)
_setting = functools.cache(sdpa_setting.wish)
_shares_plans = functools.cache(sdpa_setting.share_plans)
_logged: set[tuple[str, str]] = set()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.choosers: dict[int, Chooser] = {}


_thread = _Thread()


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
    if (
        attn_mask is None
        and (decision := _at_a_glance(query, key))
        and cuda.can_use_flash_attention(
            cuda.SDPAParams(query, key, value, None, dropout_p, is_causal, enable_gqa)
        )
    ):
        _log("flash", decision)
        return torch._scaled_dot_product_flash_attention(
            query, key, value, dropout_p, is_causal, scale=scale
        )[0]
    return _route(Inputs(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa))


def _at_a_glance(query: Tensor, key: Tensor) -> Decision | None:
    """Decode steps and small calls are bound by the CPU, and could not afford the full look of `_route`."""
    if type(query) is not Tensor or not query.is_cuda or query.is_nested or key.is_nested:
        return None
    if (
        query.dim() != 4
        or key.dim() != 4
        or torch.version.hip
        or _setting() is Wish.ONLY
        or _in_sdpa_kernel()
    ):
        return None
    batch, heads, queries, width = query.shape
    if width % 8 or not batch * heads:
        return None
    if queries != 1 and batch * heads * queries * width * key.size(2) > sdpa_costs.SMALL:
        return None
    return _for_short_call(query.get_device(), queries == 1)


@functools.cache
def _for_short_call(index: int, one_query: bool) -> Decision:
    machine.settle_priority(index)  # Later, it could overwrite an order that the caller has set.
    return for_short_call(machine.device(index), one_query)


def _route(x: Inputs) -> Tensor:
    if not _is_ours(x):
        return kernels.torchs_choice(x)
    if x.query.dim() == 3:
        # Torch's fused kernels all want a batch. Its math kernel would have answered contiguously.
        return _route(x._replace(query=x.query[None], key=x.key[None], value=x.value[None]))[0].contiguous()
    index = x.query.get_device()
    machine.settle_priority(index)
    params = x.params()
    can_cudnn = cuda.can_use_cudnn_attention(params)
    other, cudnn_is_ahead = _best_other(x, params)
    # Torch hands a float32 mask on as it is, though its fused kernels want the query's dtype.
    mask_fits = x.mask is None or x.mask.dtype in (torch.bool, x.query.dtype)
    if not (can_cudnn and (cudnn_is_ahead or _setting() is Wish.ONLY)):
        if other is kernels.efficient and not (mask_fits and cuda.can_use_efficient_attention(params)):
            _log("efficient", _RESHAPED)
            return other(x)
        return kernels.torchs_choice(x)

    if index not in _thread.choosers:
        _thread.choosers[index] = Chooser(machine.device(index))
    decision = _thread.choosers[index].choose(_describe(x, other))
    if decision.route is Route.CUDNN:
        _log("cuDNN", decision)
        return kernels.torchs_choice(x) if cudnn_is_ahead and mask_fits else kernels.cudnn(x)
    if decision.route is Route.SHARED_PLAN:
        if (output := shared_plan.run(x)) is None:
            return _route(x)  # It now counts as a call that cannot share.
        _log("cuDNN", decision)
        return output
    if other is None:
        raise RuntimeError(f"no attention backend is left for this call: {decision.reason}")
    _log(other.__name__, decision)
    return other(x)


def _is_ours(x: Inputs) -> bool:
    """Whether this is a dense, well-formed call on an NVIDIA GPU. Torch words the error for a bad one."""
    query, key, value, mask = x[:4]
    if not query.is_cuda or torch.version.hip or query.is_nested or key.is_nested or value.is_nested:
        return False
    if not (query.dim() == key.dim() == value.dim() in (3, 4) and query.device == key.device == value.device):
        return False
    if mask is not None and (
        mask.dtype not in (torch.bool, torch.float32, query.dtype)
        or mask.device != query.device
        or not 2 <= mask.dim() <= query.dim()
    ):
        return False
    return not any(type(size) is int and size == 0 for size in (*query.shape, *value.shape))


def _best_other(x: Inputs, params: cuda.SDPAParams) -> tuple[_Kernel | None, bool]:
    """The first backend besides cuDNN that is enabled and can serve, and whether cuDNN comes before it."""
    cudnn_is_ahead = False
    for backend in torch._C._get_sdp_priority_order():
        if backend == _CUDNN:
            cudnn_is_ahead = True
        elif backend == _FLASH and cuda.can_use_flash_attention(params):
            return kernels.flash, cudnn_is_ahead
        elif backend == _EFFICIENT and (
            cuda.can_use_efficient_attention(params) or kernels.efficient_serves(x)
        ):
            return kernels.efficient, cudnn_is_ahead
        elif backend == _MATH and torch._C._get_math_sdp_enabled():
            return kernels.math, cudnn_is_ahead
    return None, cudnn_is_ahead


def _describe(x: Inputs, other: _Kernel | None) -> Call:
    query, key, value, mask = x[:4]
    batch, heads, queries, width = query.shape
    shape = Shape(batch, heads, key.shape[1], queries, key.shape[2], width, value.shape[3], x.causal)
    masked = None if mask is None else (mask.shape, mask.stride(), mask.dtype)
    mode = _mode(query, shape)
    may_share = _shares_plans() and mode is Mode.EAGER and other is kernels.flash
    return Call(
        shape,
        kind=(query.dtype, x.dropout, x.need_grad, mask is None),
        layout=(query.stride(), key.stride(), value.stride(), masked),
        rival=(other or kernels.math).__name__,
        copies_to_share=shared_plan.copies(x) if may_share else None,
        wish=_wish(other),
        mode=mode,
    )


def _mode(query: Tensor, shape: Shape) -> Mode:
    if sdpa_setting.deterministic() or torch.are_deterministic_algorithms_enabled():
        return Mode.DETERMINISTIC
    if type(query) is not Tensor and is_fake(query):
        dynamic = any(isinstance(size, torch.SymInt) for size in shape)
        return Mode.COMPILED_DYNAMIC if dynamic else Mode.COMPILED
    return Mode.CAPTURE if torch.cuda.is_current_stream_capturing() else Mode.EAGER


def _wish(other: _Kernel | None) -> Wish:
    """Given that cuDNN is enabled, and that torch or the setting would pick it."""
    if other is None:
        return Wish.ONLY
    if _setting() is not Wish.NOTHING:
        return _setting()
    return Wish.FIRST if _in_sdpa_kernel() else Wish.NOTHING


def _in_sdpa_kernel() -> bool:
    """`sdpa_kernel` disables every backend that it is not given, and no CUDA program gives it this one."""
    return not torch._C._get_overrideable_sdp_enabled()


def _log(backend: str, decision: Decision) -> None:
    if (backend, decision.reason) not in _logged:
        _logged.add((backend, decision.reason))
        level = logging.WARNING if decision.warn else logging.INFO
        logger.log(level, "sglang-guards: SDPA runs on %s: %s", backend, decision.reason)
