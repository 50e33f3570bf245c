"""Triton. Kernels on integers do SGLang's bookkeeping, so Triton's interpreter runs them."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from ...common.gpus import Gpu
from ...common.imports import after_import
from ...trace import frames, launches, ranks
from .. import gaps
from ..device import graphs
from ..tensors import storage
from ..tensors.operators import is_bulk
from . import triton_bounds

# The interpreter takes milliseconds for each program and each block of a row. What the scheduler reads is
# always worth that, but a forward pass's large index tables go only to other kernels.
_MOST_PROGRAMS_IN_A_PASS = 16
_WIDEST_TABLE_IN_A_PASS = 2048
# The scheduler needs a possible result from these, and no input of theirs is an index, so any will do.
_ALWAYS_RUN = ("_finalize_accept_lens_kernel",)


def _copy_each(sources: Any, destinations: Any, *layout: Any, **options: Any) -> None:
    for source, destination in zip(sources, destinations, strict=True):
        destination.copy_(source)


# These move real values along with made-up ones, such as a step's lengths with its sampled tokens.
_IN_TORCH = {"_small_copy_kernel": _copy_each}


def install(gpu: Gpu) -> None:
    after_import("triton.runtime.jit", _replace_launch)
    after_import("triton.runtime.interpreter", _speed_up)
    after_import("triton.runtime.interpreter", triton_bounds.install)
    after_import("triton.runtime.autotuner", _skip_tuning)
    after_import("triton.runtime.driver", lambda module: _replace_driver(module, gpu))


def _replace_launch(module: Any) -> None:
    module.JITFunction.run = _run
    # Kernels call one another.
    module.JITFunction.__call__ = lambda kernel, *args, **kwargs: _interpreted(kernel.fn)(*args, **kwargs)


def _speed_up(module: Any) -> None:
    builder = module.interpreter_builder
    # Compiled kernels do not check for overflow either.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    module._get_np_dtype = _by_name(module._get_np_dtype)
    # It would swap Triton's language for its own at every call. Nothing is compiled, so that can stay.
    language = SimpleNamespace(__globals__={"tl": module.tl, "core": module.tl.core})
    patch_once = functools.cache(functools.partial(module._patch_lang, language))

    def leave_patched(function: Any) -> Any:
        patch_once()
        return SimpleNamespace(restore=lambda: None)

    module._patch_lang = leave_patched


def _by_name(numpy_dtype: Callable[[Any], Any]) -> Callable[[Any], Any]:
    known: dict[str, Any] = {}

    def look_up(dtype: Any) -> Any:
        if (name := dtype.scalar.name) not in known:
            known[name] = numpy_dtype(dtype)
        return known[name]

    return look_up


@functools.cache
def _interpreted(function: Any) -> Any:
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function)


def _run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    name, tensors = kernel.fn.__name__, storage.on_device((*args, *kwargs.values()))
    if warmup:
        pass
    elif name in _IN_TORCH:
        _IN_TORCH[name](*args, **kwargs)
    elif name in _ALWAYS_RUN or (
        _is_on_integers(tensors) and _is_worth_it(launches.grid_of(kernel, grid, args, kwargs), tensors)
    ):
        launch = functools.partial(_launch, kernel, args, kwargs, grid, tensors)
        launch()
        graphs.on_replay(launch)
    else:
        storage.left_uncomputed(tensors)
    return gaps.Unknown(f"the Triton kernel {name}")


def _is_on_integers(tensors: list[torch.Tensor]) -> bool:
    return not any(tensor.is_floating_point() or is_bulk(tensor, indexed=True) for tensor in tensors)


def _is_worth_it(grid: Any, tensors: list[torch.Tensor]) -> bool:
    is_large = math.prod(grid) > _MOST_PROGRAMS_IN_A_PASS or any(map(_is_wide_output, tensors))
    return not (is_large and _is_for_the_model())


def _is_wide_output(tensor: torch.Tensor) -> bool:
    wide = tensor.dim() == 2 and tensor.shape[1] > _WIDEST_TABLE_IN_A_PASS
    return wide and storage.contents(tensor) is storage.Contents.BLANK


def _is_for_the_model() -> bool:
    # A draft model's graph gets its attention metadata outside any pass.
    return bool({"pass", "start"} & {*ranks.under_way}) or frames.passes_through(frames.ATTENTION)


def _launch(kernel: Any, args: Any, kwargs: Any, grid: Any, tensors: list[torch.Tensor]) -> None:
    # Inline assembly fails, say. If a made-up value then misleads SGLang, that is reported as a gap.
    with contextlib.suppress(Exception):
        if kernel.fn.__name__ in _ALWAYS_RUN or not storage.any_made_up(tensors):
            with triton_bounds.within(kernel.fn.__name__, (*args, *kwargs.values())):
                _interpreted(kernel.fn).run(
                    *storage.to_host(args), grid=grid, warmup=False, **storage.to_host(kwargs)
                )
            for tensor in tensors:
                storage.mark(tensor, storage.Contents.REAL)
    storage.left_uncomputed(tensors)


def _skip_tuning(module: Any) -> None:
    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        return tuner.fn.run(*args, **kwargs, **tuner.configs[0].all_kwargs())

    module.Autotuner.run = run


def _replace_driver(module: Any, gpu: Gpu) -> None:
    major, minor = gpu.capability
    properties = {"max_shared_mem": 227 << 10, "multiprocessor_count": gpu.multiprocessors, "warpSize": 32}
    target = gaps.Facts(backend="cuda", arch=10 * major + minor, warp_size=32)
    module.driver.set_active(
        gaps.Facts(
            get_current_target=lambda: target,
            get_current_device=torch.cuda.current_device,
            get_active_torch_device=lambda: torch.device("cuda", torch.cuda.current_device()),
            get_benchmarker=lambda: gaps.Unknown("Triton's benchmark"),
            utils=gaps.Facts(get_device_properties=lambda index: properties),
        )
    )
