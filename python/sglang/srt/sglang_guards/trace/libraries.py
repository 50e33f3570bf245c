"""Reports SGLang's calls into the real kernel libraries. The simulation reports their compiled calls."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch

from ..common.imports import after_import
from . import frames, launches

PASSES_ON = (Exception,)  # What the watched call raises.
_MODULES = (
    *("sgl_kernel", "sgl_kernel.flash_mla", "sgl_kernel.flash_attn", "sgl_fa3", "flash_mla", "deep_gemm"),
    *("flashinfer", "flashinfer.norm", "flashinfer.gemm", "flashinfer.fused_moe"),
)


def install() -> None:
    for name in _MODULES:
        after_import(name, _watch_functions)


def _watch_functions(module: Any) -> None:
    library = module.__name__.partition(".")[0]
    for name, value in list(vars(module).items()):
        if inspect.isfunction(value) and not name.startswith("_"):
            setattr(module, name, _watched(f"{library}.{name}", value))


def _watched(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        # Not the library's calls to itself, nor its settings.
        if frames.in_sglang(sys._getframe(1).f_code.co_filename) and any(map(torch.is_tensor, values)):
            launches.report("library", name, values)
        return function(*args, **kwargs)

    return call
