"""A simulated NVIDIA GPU, on which SGLang's own CUDA branches run."""

from .. import gpus
from ..trace.events import recording

__all__ = ["install", "recording"]


def install(gpu: str, count: int = 8) -> None:
    """Gives this process `count` such GPUs, for good. Call it once, before importing SGLang."""
    # It looks for CUDA as it is imported, and must not find ours.
    import tvm_ffi  # noqa: F401

    from ..trace import launches
    from . import adapters, collectives, libraries, nvlink, operators, runtime

    runtime.install(gpus.find(gpu), count)
    operators.install()
    collectives.install()
    nvlink.install()
    libraries.install()
    adapters.install(gpus.find(gpu))
    launches.install()
