"""TileLang. It traces each kernel for real; nothing is compiled, and an empty grid is refused as by CUDA."""

from typing import Any

from ...common.gpus import Gpu
from ...common.imports import after_import
from ...common.tilelang_grid import launch_grid
from .. import gaps
from ..tensors import kernel_calls


def install(gpu: Gpu) -> None:
    after_import("tilelang.jit", _replace_compiler)


def _replace_compiler(module: Any) -> None:
    def build(func: Any, out_idx: Any = None, **options: Any) -> Any:
        name = func.attrs["global_symbol"]

        def launch(*args: Any) -> None:
            if out_idx:
                gaps.gap(f"the TileLang kernel {name}, which allocates its own outputs")
            grid = launch_grid(func, args)
            if 0 in grid:
                raise gaps.DeviceError(f"CUDA refuses to launch {name} with grid={grid}")
            kernel_calls.opaque(str(name), args)

        kernel = module.JITKernel.__new__(module.JITKernel)
        kernel.prim_func = func
        kernel.torch_function = launch
        return kernel

    module.cached = build
