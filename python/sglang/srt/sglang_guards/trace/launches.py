"""Reports each Triton, TileLang and JIT CUDA launch before it happens."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..common.imports import after_import
from ..common.tilelang_grid import launch_grid
from ..inventory import hooked
from . import events, frames, hooking, kernels

PASSES_ON = (Exception,)  # What the watched call raises.

# No verdict rests on the others, and a step has hundreds.
only_empty_ones = False


@functools.cache
def install() -> None:
    after_import("triton.runtime.jit", _watch_triton)
    after_import("tilelang.jit.kernel", _watch_tilelang)
    hooking.wrap(hooked.LOAD_JIT, _load_watched)


def report(source: str, name: str, arguments: Iterable[Any], grid: Iterable[int] | None = None) -> None:
    if not events.listeners:
        return
    shapes = [list(value.shape) for value in arguments if isinstance(value, torch.Tensor)]
    sizes = None if grid is None else [*map(int, grid), 1, 1][:3]
    is_empty = 0 in (sizes or ()) or any(shape[:1] == [0] for shape in shapes)
    if is_empty or not only_empty_ones or kernels.is_listing():
        events.emit(events.Launch(source, name, sizes, shapes, frames.where()))


def reported(source: str, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def launch(*args: Any, **kwargs: Any) -> Any:
        report(source, name, (*args, *kwargs.values()))
        return function(*args, **kwargs)

    return launch


def grid_of(kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A Triton grid, which may be given as a function of the kernel's arguments."""
    if not callable(grid):
        return grid
    defaults = {param.name: param.default for param in kernel.params}
    return grid(defaults | dict(zip(kernel.arg_names, args, strict=False)) | kwargs)


def _watch_triton(module: Any) -> None:
    run = module.JITFunction.run

    def watched(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not warmup:
            sizes = grid_of(kernel, grid, args, kwargs)
            report("triton", kernel.fn.__name__, (*args, *kwargs.values()), sizes)
        return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)

    module.JITFunction.run = watched


def _watch_tilelang(module: Any) -> None:
    # Wrapping what __call__ calls leaves out a launch that a patch on __call__ skips.
    def store(kernel: Any, compiled: Any) -> None:
        def launch(*args: Any, **kwargs: Any) -> Any:
            report("tilelang", name, args, launch_grid(kernel.prim_func, args))
            return compiled(*args, **kwargs)

        name = str(kernel.prim_func.attrs["global_symbol"])
        kernel._watched_function = launch

    module.JITKernel.torch_function = property(lambda kernel: kernel._watched_function, store)


class _WatchedModule:
    def __init__(self, name: str, module: Any) -> None:
        self._name, self._module = name, module

    def __getattr__(self, export: str) -> Any:
        value = getattr(self._module, export)
        return reported("jit", f"{self._name}.{export}", value) if callable(value) else value


def _load_watched(load: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> _WatchedModule:
    return _WatchedModule(name, load(name, *args, **kwargs))
