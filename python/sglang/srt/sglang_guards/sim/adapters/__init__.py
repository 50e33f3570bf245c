"""One adapter for each compiler, and for torch's own attention."""

from ...gpus import Gpu
from . import cuda_bindings, cute, jit, sdpa, tilelang, triton


def install(gpu: Gpu) -> None:
    for adapter in (triton, tilelang, jit, cute, sdpa, cuda_bindings):
        adapter.install(gpu)
