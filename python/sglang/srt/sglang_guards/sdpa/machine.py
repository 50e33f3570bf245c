"""Asks torch, through its public API, for the facts that the policy decides from."""

from __future__ import annotations

import functools

import torch

from . import cudnn_faults, setting
from .cudnn_faults import Device


def cudnn_version() -> cudnn_faults.Version | None:
    """Raises RuntimeError if the library that is loaded does not fit this torch."""
    number = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    return cudnn_faults.version(number) if number else None


@functools.cache
def device(index: int) -> Device:
    try:
        cudnn = cudnn_version()
    except RuntimeError:
        cudnn = cudnn_faults.UNKNOWN_VERSION
    platform = "cuda" if torch.version.hip is None else "rocm"
    return Device(platform, torch.cuda.get_device_capability(index), cudnn)


def devices() -> set[Device]:
    return {device(index) for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)}


def is_deterministic() -> bool:
    return setting.deterministic() or torch.are_deterministic_algorithms_enabled()
