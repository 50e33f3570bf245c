"""SGLang's JIT-compiled CUDA. Most kernels write into their arguments and need no entry here."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ...common import worked_out
from ...common.gpus import Gpu
from ...inventory import hooked
from ...trace import collectives, hooking
from .. import gaps
from ..libraries import drafts
from ..memory import card
from ..pad_rows import marks, through_kernels
from ..tensors import kernel_calls, storage
from . import jit_buffers, jit_objects, jit_rows


def _clamp_position(positions: torch.Tensor, lengths: torch.Tensor) -> None:
    positions.copy_((lengths - 1).clamp(min=0))


# These make integers that other kernels index by, so they are computed.
_IN_TORCH = {"clamp_position": _clamp_position}


def install(gpu: Gpu) -> None:
    results: dict[str, Callable[..., Any]] = {
        "get_max_active_clusters": lambda size, *_: gpu.multiprocessors // size,
        "max_active_ctas": lambda *_: gpu.multiprocessors,
        "occupancy": lambda: 2,
        "get_max_occupancy": lambda: 2,
        "all_reduce": lambda communicator, values, *_: storage.made_up(values),
        # These take raw addresses. Told that they declined, SGLang copies the tensors in another way.
        "small_field_copy_host_desc": lambda *_: 1,
        "small_field_copy_host_desc_vec": lambda *_: 1,
        "verify_tree_greedy": drafts.verify,
        "speculative_sampling.sample": drafts.verify,
        "plan_decode": _decode_plan,
        "plan_prefill": _prefill_plan,
    }

    def stand_in(load: Callable[..., Any], name: str, *args: Any, **options: Any) -> _Module:
        return _Module(name, results, _row_groups(load, options))

    hooking.wrap(hooked.LOAD_JIT, stand_in)
    jit_objects.install()


def _row_groups(load: Callable[..., Any], options: dict[str, Any]) -> dict[str, list[jit_rows.Group]]:
    """By exported function."""
    folder = Path(inspect.getfile(inspect.unwrap(load))).parents[2] / "csrc"
    files = (folder / name for name in options.get("cuda_files") or ())
    source = "".join(file.read_text("utf-8") for file in files if file.is_file())
    exports = [*(options.get("cuda_wrappers") or ())]
    return worked_out.kept(
        (jit_rows.__file__, source, exports),
        lambda: {export: jit_rows.groups(source, entry) for export, entry in exports},
    )


class _Module:
    def __init__(
        self, name: str, results: dict[str, Callable[..., Any]], rows: dict[str, list[jit_rows.Group]]
    ) -> None:
        self._name, self._results, self._rows = name, results, rows

    def __getattr__(self, export: str) -> Callable[..., Any]:
        if export.startswith("__"):
            raise AttributeError(export)
        if export in _IN_TORCH:
            return _IN_TORCH[export]

        def call(*args: Any) -> Any:
            name = f"{self._name}.{export}"
            jit_rows.check(name, self._rows.get(export, []), args)
            if not card.allocator:  # Looking at a caller's variables keeps their tensors alive.
                jit_buffers.check(name, args)
            _report_if_collective(export, args)
            compute = self._results.get(name) or self._results.get(export)
            result = compute(*args) if compute else gaps.Unknown(f"the JIT kernel {name}")
            kernel_calls.opaque(name, args, result=result)
            return result

        return call


def _report_if_collective(export: str, args: tuple[Any, ...]) -> None:
    """Every rank of a communicator's group has to launch a kernel that is given it."""
    for shared in (value for value in args if isinstance(value, jit_objects.JitObject)):
        if export == "all_reduce":
            collectives.report_fused(export, "NVLink", shared.group, args[1])
            if marks.may_matter([args[1]]):
                through_kernels.collective(export, [args[1]], 0, 1)
        else:
            collectives.report_uneven(export, "NVLink", shared.group)


# DeepSeek-V4's compressor plans are arrays of 16-byte and 8-byte records.
def _decode_plan(requests: torch.Tensor, *_: Any) -> torch.Tensor:
    return storage.made_up(requests, len(requests), 16, dtype=torch.uint8)


def _prefill_plan(requests: torch.Tensor, *args: Any) -> tuple[torch.Tensor, torch.Tensor]:
    tokens, ratio = args[5:7]
    compress = storage.made_up(requests, tokens // ratio, 16, dtype=torch.uint8)
    return compress, storage.made_up(requests, tokens, 8, dtype=torch.uint8)
