"""Skips TileLang launches that have an empty grid, which TileLang would raise on."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ...common.imports import after_import
from ...common.tilelang_grid import UnknownGrid, buffer_shape, launch_grids

logger = logging.getLogger(__name__)

_skipping = ContextVar("skipping_empty_launches", default=False)
_noted: set[str] = set()


@contextlib.contextmanager
def skip_empty_launches() -> Iterator[None]:
    _watch_tilelang()
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


@functools.cache
def _watch_tilelang() -> None:
    # SGLang imports TileLang on first use, which may be in the middle of an idle step.
    after_import("tilelang.jit.kernel", _wrap_launch)


def _wrap_launch(module: ModuleType) -> None:
    launch = module.JITKernel.__call__

    @functools.wraps(launch)
    def call(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if _skipping.get():
            # When the grid cannot be worked out, launch as usual.
            with contextlib.suppress(UnknownGrid):
                outputs = _output_positions(kernel)
                given = iter(args)
                count = len(args) + len(outputs)
                aligned = [None if position in outputs else next(given, None) for position in range(count)]
                grids = launch_grids(kernel.prim_func, aligned)
                # If any kernel of the function has work, skipping would lose it.
                if all(0 in grid for grid in grids):
                    result = _empty_result(kernel, outputs, aligned)
                    _note(str(kernel.prim_func.attrs["global_symbol"]), grids[0])
                    return result
        return launch(kernel, *args, **kwargs)

    module.JITKernel.__call__ = call


def _output_positions(kernel: Any) -> list[int]:
    """The parameters that TileLang allocates itself, which the caller leaves out."""
    return list(getattr(kernel, "out_idx", None) or ())


def _empty_result(kernel: Any, outputs: list[int], args: Sequence[Any]) -> Any:
    import torch

    function = kernel.prim_func
    device = next((arg.device for arg in args if isinstance(arg, torch.Tensor)), "cuda")
    tensors = [
        torch.empty(
            buffer_shape(function, position, args),
            dtype=function.buffer_map[function.params[position]].dtype.as_torch(),
            device=device,
        )
        for position in outputs
    ]
    return tensors[0] if len(tensors) == 1 else tensors


def _note(name: str, grid: tuple[int, int, int]) -> None:
    if name not in _noted:
        _noted.add(name)
        logger.warning(
            "sglang-guards: skipped TileLang kernel %s with empty grid %s in an idle step. "
            "Its wrapper lacks an early-out for zero tokens. Further skips of it are not logged.",
            name,
            grid,
        )
