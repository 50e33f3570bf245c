"""`python -m` this with ROOT, JOBS and OUT: runs jobs that all have a simulated GPU, or all have none."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import pkgutil
import sys
import tempfile
import traceback
import unittest
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from .. import sim
from ..launch.hooks import failures, quick_imports
from .runner import GPU, Job, Result, Task

# Slow to import and the same for every job, which inherits them.
_SHARED = ("torch._inductor.compile_fx", "transformers.processing_utils", "openai.types.responses", "fastapi")
_NEED_A_DRIVER = ("sgl_kernel", "deep_gemm", "deep_ep")
_LONGEST_SECONDS = 900


def main(root: Path, orders: Path, out: Path) -> None:
    gc.disable()
    quick_imports.install()
    jobs = msgspec.json.decode(orders.read_bytes(), type=list[Job])
    sys.path.insert(0, str(root))
    if jobs[0].has_gpu:
        sim.install(GPU)
        importlib.import_module("tilelang")
    else:
        install_without_gpu()
    for name in _SHARED:
        importlib.import_module(name)
    for job in jobs:
        with _written(job.files):
            process = multiprocessing.get_context("fork").Process(target=_run, args=(job, out))
            process.start()
            process.join(_LONGEST_SECONDS)
            if (status := process.exitcode) != 0:
                process.kill()
                end = f"did not end within {_LONGEST_SECONDS} s" if status is None else f"ended with {status}"
                sys.exit(f"a process {end}")


def install_without_gpu() -> None:
    """Gives this process SGLang's libraries, less those that cannot be loaded on a machine with no GPU."""
    import torch

    from ..sim import libraries

    libraries.install()
    sys.meta_path.insert(0, _NoDriver())
    # As a CUDA build of torch refuses, which FlashInfer's import expects. A CPU build asserts instead.
    torch.cuda._lazy_init = _no_gpu


def _no_gpu() -> None:
    raise RuntimeError("No CUDA GPUs are available")


class _NoDriver:
    def find_spec(self, name: str, *args: object) -> None:
        if name in _NEED_A_DRIVER:
            raise ModuleNotFoundError(f"{name} cannot be loaded without a GPU", name=name)


@contextlib.contextmanager
def _written(files: Mapping[str, bytes]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for path, content in files.items():
            if (file := Path(path)).exists():
                undo.callback(file.write_bytes, file.read_bytes())
            else:
                undo.callback(file.unlink)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        yield


def _run(job: Job, out: Path) -> None:
    importlib.invalidate_caches()
    results = []
    for task in job.tasks:
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            os.dup2(log.fileno(), sys.stderr.fileno())
            results.append(_result(task))
            sys.stderr.flush()
            log.seek(0)
            results[-1].log = log.read()
    with out.open("ab") as lines:
        lines.write(msgspec.json.encode(results) + b"\n")


def _result(task: Task) -> Result:
    try:
        return Result("passes", value=pkgutil.resolve_name(task.function)(*task.args))
    except unittest.SkipTest as why:
        return Result("is skipped", str(why))
    except Exception as error:
        told = failures.describe(error, simulated=True)
        return Result(
            "cannot be simulated" if told.kind == "gap" else "fails", told.message, traceback.format_exc()
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
