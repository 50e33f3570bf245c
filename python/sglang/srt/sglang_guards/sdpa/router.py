"""Describes an attention call to the policy, and runs it where the policy says."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import threading
from collections.abc import Callable

import torch
from torch import Tensor
from torch.backends import cuda
from torch.nn.attention import SDPBackend

from . import costs, kernels, machine, private_api, setting, shared_plan
from .choice import MOST_REMEMBERED, Call, Chooser, CudnnPreference, Decision, Mode, Route, for_short_call
from .costs import Shape
from .kernels import Inputs
from .private_api import can_use_flash, flash_attention, is_outside_sdpa_kernel

_Kernel = Callable[[Inputs], Tensor]

_CUDNN, _FLASH = SDPBackend.CUDNN_ATTENTION.value, SDPBackend.FLASH_ATTENTION.value
_EFFICIENT, _MATH = SDPBackend.EFFICIENT_ATTENTION.value, SDPBackend.MATH.value
_ANY = float("inf")
_LARGEST_GRID = 65535  # Flash and the efficient kernel give the batch and the heads an axis of a grid each.
# https://github.com/pytorch/pytorch/pull/191612
_MISREADS_FP32_MASKS = torch.__version__ < "2.14.1"
_FP32_MASK = Decision(Route.OTHER, "this torch has cuDNN read an FP32 mask as half precision")

_SWITCHES: tuple[Callable[[], object], ...] = (
    *(cuda.cudnn_sdp_enabled, cuda.flash_sdp_enabled, cuda.math_sdp_enabled, cuda.mem_efficient_sdp_enabled),
    *(is_outside_sdpa_kernel, torch.are_deterministic_algorithms_enabled),
    *(private_api.priority_order, setting.deterministic),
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
    x = Inputs(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    # Decode steps and small calls are bound by the CPU, and could not afford the full look of `_route`.
    if attn_mask is not None or not type(query) is type(key) is type(value) is Tensor or query.is_nested:
        return _route(x)
    short = _short_calls(query.shape, query.get_device())
    if not (
        short
        and is_outside_sdpa_kernel()
        and (scale is None or scale > 0)
        and key.numel()
        and can_use_flash(cuda.SDPAParams(query, key, value, None, dropout_p, is_causal, enable_gqa), False)
        and key.size(2) <= short[0]
        and _are_aligned(query, key, value)
    ):
        return _route(x)
    _log("flash", short[1])
    output = flash_attention(query, key, value, dropout_p, is_causal, scale=scale)[0]
    as_by_cudnn = kernels.laid_out_as_by_cudnn(query, output)
    return as_by_cudnn if as_by_cudnn is output or _torch_picks_cudnn(x.params()) else output


@functools.lru_cache(MOST_REMEMBERED)
def _short_calls(query: torch.Size, index: int) -> tuple[float, Decision] | None:
    """Up to how many keys such a query goes straight to flash, and why."""
    if index < 0 or len(query) != 4 or query[3] % kernels.ALIGNMENT or 0 in query:
        return None
    if torch.version.hip or _setting() is CudnnPreference.ONLY or max(query[:2]) > _LARGEST_GRID:
        return None
    _settle_priority(index)  # Later, it could overwrite an order that the caller has set.
    most_keys = _ANY if query[2] == 1 else costs.SMALL // query.numel()
    return (most_keys, for_short_call(machine.device(index), query[2] == 1)) if most_keys else None


def _are_aligned(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """As in `kernels.suits_fused_kernels`, but quicker, since these sizes are never symbolic."""
    starts = query.storage_offset(), key.storage_offset(), value.storage_offset()
    steps = query.stride()[:3] + key.stride()[:3] + value.stride()[:3]
    return not math.gcd(*starts, *steps) % kernels.ALIGNMENT


@functools.cache
def _settle_priority(index: int) -> None:
    """Torch moves cuDNN to the front of its order only when it first chooses a backend. Have it choose."""
    # The error means that the caller has disabled every backend that takes this sample.
    with private_api.without_dispatch_modes(), contextlib.suppress(RuntimeError):
        sample = torch.empty(1, 1, 8, 64, dtype=torch.float16, device=torch.device("cuda", index))
        private_api.choose_backend(sample, sample, sample)


def torch_prefers_cudnn() -> bool:
    _settle_priority(0)
    return private_api.priority_order()[0] == _CUDNN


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
    index = x.query.get_device()
    _settle_priority(index)
    params = x.params()
    is_torchs_choice = _torch_picks_cudnn(params)
    if not (
        is_torchs_choice or (_setting() is CudnnPreference.ONLY and cuda.can_use_cudnn_attention(params))
    ):
        return kernels.torchs_choice(x)

    if 0 in x.query.shape or 0 in x.value.shape:
        return kernels.math(x)  # For an empty batch, torch 2.11's cuDNN attention returns None.
    if x.mask is not None and x.mask.dtype is torch.float32 and _MISREADS_FP32_MASKS:
        if not cuda.math_sdp_enabled():  # type: ignore[no-untyped-call]
            return _route(x._replace(mask=x.mask.to(x.query.dtype)))
        _log("math", _FP32_MASK)
        return kernels.laid_out_as_by_cudnn(x.query, kernels.math(x))

    if index not in _thread.choosers:
        _thread.choosers[index] = Chooser(machine.device(index))
    other = _best_other(x, params)
    call = _describe(x, other)
    _thread.last = (signature, call, other) if signature else None
    return _ask(x, call, other, kernels.torchs_choice if is_torchs_choice else kernels.cudnn)


def _signature(x: Inputs) -> object:
    """All that `_route` looks at in a plain call without a mask. None for any other."""
    query, key, value, mask = x[:4]
    if mask is not None or not type(query) is type(key) is type(value) is Tensor or not query.is_cuda:
        return None
    if query.is_nested or key.is_nested or value.is_nested or shared_plan.is_recorded(x):
        return None
    return (
        [
            (t.shape, t.stride(), t.storage_offset() % kernels.ALIGNMENT, t.dtype, t.get_device())
            for t in (query, key, value)
        ],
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
    return kernels.laid_out_as_by_cudnn(x.query, other(x))


def _is_ours(x: Inputs) -> bool:
    """Whether this is a dense, well-formed call on an NVIDIA GPU. Torch words the error for a bad one."""
    query, key, value, mask = x[:4]
    if not query.is_cuda or torch.version.hip or query.is_nested or key.is_nested or value.is_nested:
        return False
    if any(t.dim() == 4 and t.shape[1] == 0 for t in x[:3]):
        return False  # Torch's own tests for a backend divide by the number of heads.
    if not (query.dim() == key.dim() == value.dim() == 4 and query.device == key.device == value.device):
        return False
    return mask is None or (
        mask.dtype in (torch.bool, torch.float32, query.dtype)
        and mask.device == query.device
        and 2 <= mask.dim() <= query.dim()
    )


def _torch_picks_cudnn(params: cuda.SDPAParams) -> bool:
    can_use: dict[int, Callable[[cuda.SDPAParams], bool]] = {
        _CUDNN: cuda.can_use_cudnn_attention,
        _FLASH: cuda.can_use_flash_attention,
        _EFFICIENT: cuda.can_use_efficient_attention,
        _MATH: lambda _: cuda.math_sdp_enabled(),  # type: ignore[no-untyped-call]
    }
    usable = (each for each in private_api.priority_order() if each in can_use and can_use[each](params))
    return next(usable, None) == _CUDNN


def _best_other(x: Inputs, params: cuda.SDPAParams) -> _Kernel | None:
    """The first backend besides cuDNN that is enabled and can serve."""
    may_fuse = kernels.suits_fused_kernels(x) and all(size <= _LARGEST_GRID for size in x.query.shape[:2])
    for backend in private_api.priority_order():
        if backend == _FLASH and may_fuse and cuda.can_use_flash_attention(params):
            return kernels.flash
        if backend == _EFFICIENT and may_fuse and kernels.efficient_serves(x):
            return kernels.efficient
        if backend == _MATH and cuda.math_sdp_enabled():  # type: ignore[no-untyped-call]
            return kernels.math
    return None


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
    if type(query) is not Tensor and private_api.is_fake(query):
        dynamic = any(isinstance(size, torch.SymInt) for size in shape)
        return Mode.COMPILED_DYNAMIC if dynamic else Mode.COMPILED
    return Mode.CAPTURE if torch.cuda.is_current_stream_capturing() else Mode.EAGER


def _preference(other: _Kernel | None) -> CudnnPreference:
    """Given that cuDNN is enabled, and that torch or the setting would pick it."""
    if other is None:
        return CudnnPreference.ONLY
    if _setting() is not CudnnPreference.NOTHING:
        return _setting()
    return CudnnPreference.NOTHING if is_outside_sdpa_kernel() else CudnnPreference.FIRST


def _log(backend: str, decision: Decision) -> None:
    if (backend, decision.reason) not in _logged:
        _logged.add((backend, decision.reason))
        level = logging.WARNING if decision.warn else logging.INFO
        logger.log(level, "sglang-guards: SDPA runs on %s: %s", backend, decision.reason)
