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
    flashinfer_delta,
    jit,
    sdpa,
    sgl_kernel,
    tilelang,
    triton,
)


def install(gpu: Gpu) -> None:
    compilers = (triton, tilelang, jit, cute)
    attention = (flash_attention, flash_mla, flashinfer_attention, flashinfer_delta, sdpa)
    for adapter in (*compilers, *attention, sgl_kernel, deep_gemm, flashinfer, deep_ep, cuda_runtime):
        adapter.install(gpu)
