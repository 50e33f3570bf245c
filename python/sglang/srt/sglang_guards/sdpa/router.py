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

from . import costs, kernels, machine, setting, shared_plan
from .choice import MOST_REMEMBERED, Call, Chooser, CudnnPreference, Decision, Mode, Route, for_short_call
from .costs import Shape
from .kernels import Inputs

_Kernel = Callable[[Inputs], Tensor]

_CUDNN, _FLASH = SDPBackend.CUDNN_ATTENTION.value, SDPBackend.FLASH_ATTENTION.value
_EFFICIENT, _MATH = SDPBackend.EFFICIENT_ATTENTION.value, SDPBackend.MATH.value
_RESHAPED = Decision(Route.OTHER, "it can take the call once its inputs are adapted")
_ANY = float("inf")
_NONE_IS_SHORT = (0, ("", ""), _RESHAPED, False)

# Looked up once: on the short path every microsecond counts.
_Params, _can_use_flash = cuda.SDPAParams, torch._C._can_use_flash_attention
_flash, _flash_is_on = torch._scaled_dot_product_flash_attention, torch._C._get_flash_sdp_enabled
# `sdpa_kernel` disables every backend that it is not given, and no CUDA program gives it this one.
_outside_sdpa_kernel = torch._C._get_overrideable_sdp_enabled
_SWITCHES: tuple[Callable[[], object], ...] = (
    *(torch._C._get_cudnn_sdp_enabled, torch._C._get_flash_sdp_enabled, torch._C._get_math_sdp_enabled),
    *(torch._C._get_mem_efficient_sdp_enabled, _outside_sdpa_kernel, torch._C._get_deterministic_algorithms),
    *(torch._C._get_sdp_priority_order, setting.deterministic),
)

logger = logging.getLogger(__package__)
_setting = functools.cache(setting.preference)
_shares_plans = functools.cache(setting.share_plans)
_logged: set[tuple[str, str]] = set()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.choosers: dict[int, Chooser] = {}
        # The last call that the chooser was asked about: a tower's layers all make the same one.
        self.last: tuple[object, Call, _Kernel | None] | None = None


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
    # Decode steps and small calls are bound by the CPU, and could not afford the full look of `_route`.
    if attn_mask is None and type(query) is Tensor and not query.is_nested and _outside_sdpa_kernel():
        most_keys, reason, decision, is_plain = _short_calls(query.shape, query.dtype, query.get_device())
        if is_plain and enable_gqa and not (is_causal or dropout_p) and reason in _logged and _flash_is_on():
            try:
                return _flash(query, key, value, scale=scale)[0]
            except (RuntimeError, IndexError):  # It checks the cache's sizes and dtypes before it starts.
                pass
        if (
            most_keys
            and (most_keys is _ANY or (key.dim() == 4 and not key.is_nested and key.size(2) <= most_keys))
            and _can_use_flash(_Params(query, key, value, None, dropout_p, is_causal, enable_gqa), False)
        ):
            if reason not in _logged:
                _log("flash", decision)
            return _flash(query, key, value, dropout_p, is_causal, scale=scale)[0]
    return _route(Inputs(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa))


@functools.lru_cache(MOST_REMEMBERED)
def _short_calls(
    query: torch.Size, dtype: torch.dtype, index: int
) -> tuple[float, tuple[str, str], Decision, bool]:
    """Up to how many keys such a query goes straight to flash, the log's key and the reason.

    The last says that it is a decode step whose query flash takes on every GPU since Ampere.
    """
    if index < 0 or len(query) != 4 or query[3] % 8 or 0 in query:
        return _NONE_IS_SHORT
    if torch.version.hip or _setting() is CudnnPreference.ONLY:
        return _NONE_IS_SHORT
    machine.settle_priority(index)  # Later, it could overwrite an order that the caller has set.
    decision = for_short_call(machine.device(index), query[2] == 1)
    most_keys = _ANY if query[2] == 1 else costs.SMALL // query.numel()
    is_plain = most_keys is _ANY and query[3] <= 128 and dtype in (torch.float16, torch.bfloat16)
    is_plain = is_plain and machine.device(index).capability >= (8, 0)
    return most_keys, ("flash", decision.reason), decision, is_plain


def forget() -> None:
    """Drops this thread's history and the settings that were read."""
    _thread.choosers.clear()
    _thread.last = None
    _logged.clear()
    for cached in (_setting, _shares_plans, _short_calls):
        cached.cache_clear()


def _route(x: Inputs) -> Tensor:
    signature, last = _signature(x), _thread.last
    if last and last[0] == signature:
        return _ask(x, last[1], last[2], kernels.cudnn)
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
    if not (can_cudnn and (cudnn_is_ahead or _setting() is CudnnPreference.ONLY)):
        if other is kernels.efficient and not (mask_fits and cuda.can_use_efficient_attention(params)):
            _log("efficient", _RESHAPED)
            return other(x)
        return kernels.torchs_choice(x)

    if index not in _thread.choosers:
        _thread.choosers[index] = Chooser(machine.device(index))
    call = _describe(x, other)
    _thread.last = (signature, call, other) if signature else None
    return _ask(x, call, other, kernels.torchs_choice if cudnn_is_ahead and mask_fits else kernels.cudnn)


def _signature(x: Inputs) -> object:
    """All that `_route` looks at in a plain call without a mask. None for any other."""
    query, key, value, mask = x[:4]
    if mask is not None or not type(query) is type(key) is type(value) is Tensor or not query.is_cuda:
        return None
    if query.is_nested or key.is_nested or value.is_nested or shared_plan.is_recorded(x):
        return None
    return (
        [(t.shape, t.stride(), t.dtype, t.get_device()) for t in (query, key, value)],
        x[4:],
        [ask() for ask in _SWITCHES],
        torch.cuda.is_current_stream_capturing(),
    )


def _ask(x: Inputs, call: Call, other: _Kernel | None, cudnn: _Kernel) -> Tensor:
    decision = _thread.choosers[x.query.get_device()].choose(call)
    if decision.route is Route.CUDNN:
        _log("cuDNN", decision)
        return cudnn(x)
    if decision.route is Route.SHARED_PLAN:
        if (output := shared_plan.run(x)) is None:
            _thread.last = None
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
        preference=_preference(other),
        mode=mode,
    )


def _mode(query: Tensor, shape: Shape) -> Mode:
    if setting.deterministic() or torch.are_deterministic_algorithms_enabled():
        return Mode.DETERMINISTIC
    if type(query) is not Tensor and is_fake(query):
        dynamic = any(isinstance(size, torch.SymInt) for size in shape)
        return Mode.COMPILED_DYNAMIC if dynamic else Mode.COMPILED
    return Mode.CAPTURE if torch.cuda.is_current_stream_capturing() else Mode.EAGER


def _preference(other: _Kernel | None) -> CudnnPreference:
    """Given that cuDNN is enabled, and that torch or the setting would pick it."""
    if other is None:
        return CudnnPreference.ONLY
    if _setting() is not CudnnPreference.NOTHING:
        return _setting()
    return CudnnPreference.NOTHING if _outside_sdpa_kernel() else CudnnPreference.FIRST


def _log(backend: str, decision: Decision) -> None:
    if (backend, decision.reason) not in _logged:
        _logged.add((backend, decision.reason))
        level = logging.WARNING if decision.warn else logging.INFO
        logger.log(level, "sglang-guards: SDPA runs on %s: %s", backend, decision.reason)
