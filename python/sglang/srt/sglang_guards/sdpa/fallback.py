"""What is left of the policy where the router cannot run: no cuDNN where it is broken or forbidden.

It uses only torch's public API.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import cudnn_faults, machine, setting
from .choice import BrokenCudnnError, CudnnPreference


def must_avoid_cudnn() -> bool:
    """A flag cannot tell one call from another, so a fault at any query length counts."""
    faults = [why for device in machine.devices() if (why := cudnn_faults.fault(device, one_query=True))]
    if faults and setting.preference() is CudnnPreference.ONLY:
        raise BrokenCudnnError(f"cuDNN attention was asked for, but {faults[0]}. Allow another backend.")
    return bool(faults) or setting.preference() is CudnnPreference.NEVER


def install() -> None:
    if must_avoid_cudnn():
        cuda.enable_cudnn_sdp(False)


def attend(query: Tensor, *args: Any, **options: Any) -> Tensor:
    torchs = torch.nn.functional.scaled_dot_product_attention
    if not (query.is_cuda and cuda.cudnn_sdp_enabled() and must_avoid_cudnn()):  # type: ignore[no-untyped-call]
        return torchs(query, *args, **options)
    switches: dict[SDPBackend, Any] = {
        SDPBackend.FLASH_ATTENTION: cuda.flash_sdp_enabled,
        SDPBackend.EFFICIENT_ATTENTION: cuda.mem_efficient_sdp_enabled,
        SDPBackend.MATH: cuda.math_sdp_enabled,
    }
    with sdpa_kernel([backend for backend, is_on in switches.items() if is_on()]):
        return torchs(query, *args, **options)
