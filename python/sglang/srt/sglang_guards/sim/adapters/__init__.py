"""One adapter for each source of kernels."""

from ...gpus import Gpu
from . import (
    cuda_runtime,
    cute,
    deep_ep,
    deep_gemm,
    flash_attention,
    flash_mla,
    flashinfer,
    flashinfer_attention,
    jit,
    sdpa,
    sgl_kernel,
    tilelang,
    triton,
)


def install(gpu: Gpu) -> None:
    for adapter in (triton, tilelang, jit, sgl_kernel, flash_attention, flash_mla, deep_gemm, flashinfer):
        adapter.install(gpu)
    for adapter in (flashinfer_attention, deep_ep, cute, cuda_runtime, sdpa):
        adapter.install(gpu)
