"""Takes Triton's launches over, and decides how much of each is worked out."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ....common.gpus import WARP_SIZE, Gpu
from ....common.imports import after_import
from ....trace import frames, launches, ranks
from ... import gaps
from ...device import graphs
from ...memory import card
from ...tensors import draws, entry_checks, kernel_calls, storage
from ...tensors.operators import is_bulk
from . import grid as programs
from . import source

# What the scheduler reads is always computed. A forward pass's large index tables go only to other kernels.
_MOST_ELEMENTS_FOR_THE_MODEL = 1 << 17
# A kernel on floats is run only for its addresses, if known integers go into those.
_MOST_PROGRAMS_ON_FLOATS = 256
# The scheduler needs a possible result from these, and no input of theirs is an index, so any will do.
_TAKEN_AS_KNOWN = ("_finalize_accept_lens_kernel",)

_tried: set[int] = set()


def _copy_each(sources: Any, destinations: Any, *layout: Any, **options: Any) -> None:
    for origin, destination in zip(sources, destinations, strict=True):
        destination.copy_(origin)


# These move real values along with made-up ones, such as a step's lengths with its sampled tokens.
_IN_TORCH = {"_small_copy_kernel": _copy_each}


def install(gpu: Gpu) -> None:
    after_import("triton.runtime.jit", lambda module: setattr(module.JITFunction, "run", _run))
    after_import("triton.runtime.autotuner", _skip_tuning)
    after_import("triton.runtime.driver", lambda module: _replace_driver(module, gpu))


def _run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    name = kernel.fn.__name__
    if warmup:
        pass
    elif name in _IN_TORCH:
        _IN_TORCH[name](*args, **kwargs)
    else:
        given = dict(zip(kernel.arg_names, args, strict=False))
        given |= {key: kwargs[key] for key in kwargs.keys() & kernel.arg_names}
        sizes = [int(size) for size in launches.grid_of(kernel, grid, args, kwargs)]
        if math.prod(sizes):
            _launch(kernel, sizes, given)
    return gaps.Unknown(f"the Triton kernel {name}")


def _launch(kernel: Any, grid: list[int], given: dict[str, Any]) -> None:
    name, tensors = kernel.fn.__name__, storage.on_device(given.values())
    outputs = storage.on_device(given.get(output) for output in source.written(kernel))
    on_integers = not any(tensor.is_floating_point() or is_bulk(tensor, indexed=True) for tensor in tensors)
    if on_integers:
        most = _MOST_ELEMENTS_FOR_THE_MODEL if _is_for_the_model() else math.inf
        _now_and_at_replay(functools.partial(_work_out, kernel, grid, given, most, outputs))
        draws.after_kernel(name, [*given.values()], outputs)
    else:
        kernel_calls.opaque(name, given, outputs)
        if not card.allocator and any(map(entry_checks.holds_known_integers, tensors)):
            if math.prod(grid) <= _MOST_PROGRAMS_ON_FLOATS and "tl.dot" not in kernel.src:
                _now_and_at_replay(functools.partial(_check_addresses, kernel, grid, given))
            else:
                programs.note_unchecked(kernel)
    if name in _TAKEN_AS_KNOWN:
        for tensor in tensors:
            storage.mark(tensor, storage.Contents.REAL)


def _now_and_at_replay(work: Callable[[], None]) -> None:
    work()
    graphs.on_replay(work)


def _check_addresses(kernel: Any, grid: list[int], given: dict[str, Any]) -> None:
    """Layer after layer makes the same call, so each is tried once."""
    call = hash((kernel.fn, *grid, *map(_what_addresses_depend_on, given.values())))
    if call not in _tried:
        _tried.add(call)
        programs.run(kernel, grid, given, _MOST_ELEMENTS_FOR_THE_MODEL)


def _what_addresses_depend_on(value: Any) -> Hashable:
    if not isinstance(value, torch.Tensor):
        return value if isinstance(value, (int, float, str)) else None
    known = entry_checks.holds_known_integers(value) and storage.host_view(value).numpy().tobytes()
    return value.shape, value.stride(), known


def _work_out(kernel: Any, grid: list[int], given: dict[str, Any], most: float, outputs: list[Any]) -> None:
    if not programs.run(kernel, grid, given, most):
        for tensor in outputs:
            storage.mark(tensor, storage.Contents.MADE_UP)


def _is_for_the_model() -> bool:
    # A draft model's graph gets its attention metadata outside any pass.
    return bool({"pass", "start"} & {*ranks.under_way}) or frames.passes_through(frames.ATTENTION)


def _skip_tuning(module: Any) -> None:
    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        return tuner.fn.run(*args, **kwargs, **tuner.configs[0].all_kwargs())

    module.Autotuner.run = run


def _replace_driver(module: Any, gpu: Gpu) -> None:
    major, minor = gpu.capability
    properties = {
        "max_shared_mem": gpu.shared_bytes,
        "multiprocessor_count": gpu.multiprocessors,
        "warpSize": WARP_SIZE,
    }
    target = gaps.Facts(backend="cuda", arch=10 * major + minor, warp_size=WARP_SIZE)
    module.driver.set_active(
        gaps.Facts(
            get_current_target=lambda: target,
            get_current_device=torch.cuda.current_device,
            get_active_torch_device=lambda: torch.device("cuda", torch.cuda.current_device()),
            get_benchmarker=lambda: gaps.Unknown("Triton's benchmark"),
            utils=gaps.Facts(get_device_properties=lambda index: properties),
        )
    )
