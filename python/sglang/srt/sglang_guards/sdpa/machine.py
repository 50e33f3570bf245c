"""Asks torch for the facts that the policy decides from."""

from __future__ import annotations

import contextlib
import functools

import torch
from torch.utils._python_dispatch import _disable_current_modes

from . import cudnn_faults
from .cudnn_faults import Device


@functools.cache
def device(index: int) -> Device:
    number = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    return Device(
        "cuda" if torch.version.hip is None else "rocm",
        torch.cuda.get_device_capability(index),
        cudnn_faults.version(number) if number else None,
    )


@functools.cache
def settle_priority(index: int) -> None:
    """Torch moves cuDNN to the front of its order only when it first chooses a backend. Have it choose."""
    # The error means that the caller has disabled every backend that takes this sample.
    with _disable_current_modes(), contextlib.suppress(RuntimeError):
        sample = torch.empty(1, 1, 8, 64, dtype=torch.float16, device=torch.device("cuda", index))
        torch._fused_sdp_choice(sample, sample, sample)
