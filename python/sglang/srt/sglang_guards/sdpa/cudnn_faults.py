"""The GPUs and cuDNN versions on which cuDNN's attention is known to be broken."""

from __future__ import annotations

from typing import NamedTuple

Version = tuple[int, int, int]
NO_PLAN_CAPABILITY = (10, 7)
# Stands for a library that torch cannot read the version of. It is taken to have every fault.
UNKNOWN_VERSION = (0, 0, 0)


class Device(NamedTuple):
    platform: str
    """`cuda`, `rocm` or `cpu`. ROCm reports capabilities too, and MIOpen's version as cuDNN's."""
    capability: tuple[int, int]
    cudnn: Version | None
    """The library that is loaded, which need not be the one that torch was built with."""

    def __str__(self) -> str:
        cudnn = "no cuDNN" if self.cudnn is None else "cuDNN " + ".".join(map(str, self.cudnn))
        cudnn = "an unknown cuDNN" if self.cudnn == UNKNOWN_VERSION else cudnn
        return f"SM {self.capability[0]}.{self.capability[1]} with {cudnn}"


def version(number: int) -> Version:
    """Splits what `torch.backends.cudnn.version()` returns. The major's weight grew in cuDNN 9."""
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return major, rest // 100, rest % 100


def builds_no_plan(device: Device) -> bool:
    """https://github.com/NVIDIA/TensorRT-LLM/issues/20586"""
    if device.platform != "cuda" or device.cudnn is None:
        return False
    return device.capability == NO_PLAN_CAPABILITY and device.cudnn < (9, 25, 0)


def decodes_wrongly(device: Device) -> bool:
    """https://github.com/pytorch/pytorch/issues/193893"""
    if device.platform != "cuda" or device.cudnn is None or device.cudnn == (9, 24, 1):
        return False
    in_range = (9, 19, 0) <= device.cudnn <= (9, 25, 0) or device.cudnn == UNKNOWN_VERSION
    return device.capability[0] in (10, 11) and in_range


def fault(device: Device, one_query: bool) -> str | None:
    """Why cuDNN must not get a call. It has to be known first: a retry after a failed plan segfaults."""
    if builds_no_plan(device):
        return f"{device} cannot build an attention plan (cuDNN 9.25 can)"
    if one_query and decodes_wrongly(device):
        return f"{device} gives wrong results at query length 1 (cuDNN 9.24.1 and 9.25.1 do not)"
    return None
