"""TileLang. It traces each kernel for real; nothing is compiled, and an empty grid is refused as by CUDA."""

import importlib
import marshal
import os
from types import CellType, FunctionType
from typing import Any

from ...common import worked_out
from ...common.gpus import Gpu
from ...common.imports import after_import
from ...common.tilelang_grid import launch_grid
from .. import gaps
from ..tensors import kernel_calls
from . import tilelang_shared

_POINTER = "pointer"


def install(gpu: Gpu) -> None:
    after_import("tilelang.jit", lambda module: _replace_compiler(module, gpu))
    after_import("tilelang.language.eager.ast", _keep_rewritten_kernels)


def _keep_rewritten_kernels(module: Any) -> None:
    """Most of a trace's time goes into rewriting the Python of the kernel and of its macros."""
    rewrite = module.mutate

    def rewritten(function: Any) -> Any:
        variables, code = module.utils.get_func_nonlocals(function), function.__code__
        if hasattr(function, "__wrapped__") or not os.path.isfile(code.co_filename):
            return rewrite(function)

        def work_out() -> tuple[bytes, str, dict[str, str]]:
            made = rewrite(function)
            hints = {
                name: _POINTER if hint is _pointer() else str(hint)
                for name, hint in made.extra_type_hints.items()
            }
            return marshal.dumps(made.gen.__code__), made.source, hints

        key = (
            code.co_filename,
            worked_out.digest_of(code.co_filename),
            code.co_firstlineno,
            code.co_name,
            *variables,
        )
        marshalled, source, hints = worked_out.kept(
            (__file__, worked_out.digest_of(module.__file__), *key), work_out
        )
        generator = marshal.loads(marshalled)
        cells = tuple(CellType(variables[name]) for name in generator.co_freevars)
        types = {
            name: _pointer() if hint == _POINTER else module.dtypes.dtype(hint)
            for name, hint in hints.items()
        }
        return module.IRGenerator(FunctionType(generator, function.__globals__, closure=cells), source, types)

    module.mutate = rewritten


def _pointer() -> Any:
    return importlib.import_module("tilelang.language.proxy").ptr


def _replace_compiler(module: Any, gpu: Gpu) -> None:
    def build(func: Any, out_idx: Any = None, **options: Any) -> Any:
        name = func.attrs["global_symbol"]

        def launch(*args: Any) -> None:
            if out_idx:
                gaps.gap(f"the TileLang kernel {name}, which allocates its own outputs")
            grid = launch_grid(func, args)
            if 0 in grid:
                raise gaps.DeviceError(f"CUDA refuses to launch {name} with grid={grid}")
            if (need := tilelang_shared.least_bytes(func)) > gpu.shared_bytes:
                raise gaps.DeviceError(
                    f"Failed to set the allowed dynamic shared memory size: {name} needs at least {need}"
                    f" bytes, and a block of this card can have {gpu.shared_bytes}"
                )
            kernel_calls.opaque(str(name), args)

        kernel = module.JITKernel.__new__(module.JITKernel)
        kernel.prim_func = func
        kernel.torch_function = launch
        return kernel

    module.cached = build
