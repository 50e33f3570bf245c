"""NVIDIA's Python binding of the CUDA runtime, as far as breakable graphs use it."""

from ...gpus import Gpu
from .. import gaps, graphs
from ..standins import provide

_SUCCESS, _INACTIVE, _ACTIVE = 0, 0, 1


def install(gpu: Gpu) -> None:
    provide("cuda.cudaError_t", gaps.Facts(cudaSuccess=_SUCCESS))
    provide("cuda.cudaStreamCaptureStatus", gaps.Facts(cudaStreamCaptureStatusActive=_ACTIVE))
    provide(
        "cuda.cudaStreamGetCaptureInfo",
        lambda stream: (_SUCCESS, _ACTIVE if graphs.is_capturing() else _INACTIVE, 0),
    )
