"""The CuTe DSL. The Python around a kernel runs, and the kernel is neither traced nor compiled."""

import os
from typing import Any

from ...common.gpus import Gpu
from ...common.imports import after_import
from ..libraries.records import Kernel
from ..tensors import kernel_calls


def install(gpu: Gpu) -> None:
    # There is no object file to keep, and one that a real run has left must not be loaded.
    os.environ.update(SGLANG_CUTE_AOT_CACHE_DIR="", QUACK_CACHE_ENABLED="0")
    os.environ["CUTE_DSL_ARCH"] = "sm_{}{}a".format(*gpu.capability)
    after_import("cutlass.base_dsl.compiler", _replace_compiler)
    after_import("cutlass.cute.runtime", _watch_arguments)
    after_import("cutlass.utils.hardware_info", lambda module: _describe(module.HardwareInfo, gpu))


def _replace_compiler(module: Any) -> None:
    def compile_nothing(compiler: Any, program: Any, *args: Any, **options: Any) -> Kernel:
        return Kernel(f"cute.{getattr(program, '__name__', type(program).__name__)}")

    module.CompileCallable._compile = compile_nothing


def _watch_arguments(module: Any) -> None:
    """A launch is given these wrappers, and not the tensors."""
    wrap = module._Tensor.__init__

    def wrap_and_mark(wrapper: Any, tensor: Any, *args: Any, **options: Any) -> None:
        kernel_calls.opaque("a CuTe kernel", [tensor])
        wrap(wrapper, tensor, *args, **options)

    module._Tensor.__init__ = wrap_and_mark


def _describe(hardware: Any, gpu: Gpu) -> None:
    hardware.__init__ = lambda self, device_id=0: None
    hardware.get_device_multiprocessor_count = lambda self: gpu.multiprocessors
    hardware.get_max_active_clusters = lambda self, size, *args, **options: gpu.multiprocessors // size
    hardware.get_l2_cache_size_in_bytes = lambda self: gpu.l2_bytes
