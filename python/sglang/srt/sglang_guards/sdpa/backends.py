"""Asks torch which of its backends would take a call, with cuDNN and without."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable

import torch
from torch.backends import cuda
from torch.nn.attention import SDPBackend

from . import kernels, machine, private_api
from .kernels import Inputs, Kernel

_CUDNN, _FLASH = SDPBackend.CUDNN_ATTENTION.value, SDPBackend.FLASH_ATTENTION.value
_EFFICIENT, _MATH = SDPBackend.EFFICIENT_ATTENTION.value, SDPBackend.MATH.value


@functools.cache
def settle_priority(index: int) -> None:
    """Torch moves cuDNN to the front of its order only when it first chooses a backend. Have it choose."""
    # The error means that the caller has disabled every backend that takes this sample.
    with private_api.without_dispatch_modes(), contextlib.suppress(RuntimeError):
        sample = torch.empty(1, 1, 8, 64, dtype=torch.float16, device=torch.device("cuda", index))
        private_api.choose_backend(sample, sample, sample)


def prefers_cudnn() -> bool:
    settle_priority(0)
    return private_api.priority_order()[0] == _CUDNN


def is_plain(x: Inputs) -> bool:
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


def lacks_batch(x: Inputs) -> bool:
    is_dense = all(t.is_cuda and not t.is_nested and t.dim() == 3 for t in x[:3])
    return is_dense and not torch.version.hip and (x.mask is None or x.mask.dim() <= 3)


def picks_cudnn(params: cuda.SDPAParams) -> bool:
    can_use: dict[int, Callable[[cuda.SDPAParams], bool]] = {
        _CUDNN: cuda.can_use_cudnn_attention,
        _FLASH: cuda.can_use_flash_attention,
        _EFFICIENT: cuda.can_use_efficient_attention,
        _MATH: lambda _: cuda.math_sdp_enabled(),  # type: ignore[no-untyped-call]
    }
    usable = (each for each in private_api.priority_order() if each in can_use and can_use[each](params))
    return next(usable, None) == _CUDNN


def stand_in(x: Inputs, params: cuda.SDPAParams) -> Kernel | None:
    """The first backend besides cuDNN that is enabled and can serve."""
    fuses = kernels.suits_fused_kernels(x) and all(size <= kernels.LARGEST_GRID for size in x.query.shape[:2])
    order = private_api.priority_order()
    if machine.is_deterministic():
        # Flash splits the keys by the size of the batch, which changes a sample's bits.
        order.sort(key=lambda backend: backend == _FLASH)
    for backend in order:
        if backend == _FLASH and fuses and cuda.can_use_flash_attention(params):
            return kernels.flash
        if backend == _EFFICIENT and fuses and kernels.efficient_serves(x):
            return kernels.efficient
        if backend == _MATH and cuda.math_sdp_enabled():  # type: ignore[no-untyped-call]
            return kernels.math
    return None
