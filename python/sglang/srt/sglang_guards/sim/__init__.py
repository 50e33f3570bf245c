"""A simulated NVIDIA GPU, on which SGLang's own CUDA branches run."""

from ..common import gpus
from ..trace.events import recording

__all__ = ["install", "recording"]


def install(gpu: str, count: int = 8, counts_memory: bool = False) -> None:
    """Gives this process `count` such GPUs, for good. Call it once, before importing SGLang.

    One that counts memory follows no rows, as their accounts would keep tensors alive.
    """
    # It looks for CUDA as it is imported, and must not find ours.
    import tvm_ffi  # noqa: F401

    from ..trace import launches
    from . import libraries
    from .accounts import layers
    from .compilers import cute, jit, tilelang, triton
    from .device import capture_rules, collectives, cuda_bindings, nvlink, pynccl, runtime
    from .memory import card, saver
    from .pad_rows import steps
    from .tensors import draws, operators, sdpa

    runtime.install(gpus.find(gpu), count)
    card.install(gpus.find(gpu), counts_memory)
    saver.install()
    capture_rules.install()
    operators.install()
    collectives.install()
    pynccl.install()
    libraries.install()
    if not counts_memory:
        steps.install()
        layers.install()
        draws.install(gpus.find(gpu).shared_bytes)
    for adapter in (nvlink, triton, tilelang, jit, cute, sdpa, cuda_bindings):
        adapter.install(gpus.find(gpu))
    launches.install()
