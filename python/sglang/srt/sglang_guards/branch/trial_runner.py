"""`python -m` this with TOP, ROOT, JOBS and OUT: runs the jobs in a copy of SGLang, on a simulated GPU."""

import contextlib
import gc
import importlib
import multiprocessing
import runpy
import sys
import unittest
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from .. import sim
from ..launch.hooks import failures
from .trials import GPU, Job, Result

# Slow to import and the same for every job, which inherits them.
_SHARED = ("tilelang", "torch._dynamo", "transformers.processing_utils", "openai.types.responses", "fastapi")
_LONGEST_SECONDS = 900


def main(top: Path, root: Path, jobs: Path, out: Path) -> None:
    gc.disable()
    sys.path.insert(0, str(root))
    sim.install(GPU)
    for name in _SHARED:
        importlib.import_module(name)
    for job in msgspec.json.decode(jobs.read_bytes(), type=list[Job]):
        with _written(top, job.files):
            process = multiprocessing.get_context("fork").Process(target=_run, args=(top, job, out))
            process.start()
            process.join(_LONGEST_SECONDS)
            if (status := process.exitcode) != 0:
                process.kill()
                sys.exit(f"{job.tests[0]} " + ("did not end" if status is None else f"ended with {status}"))


@contextlib.contextmanager
def _written(top: Path, files: Mapping[str, bytes]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for path, content in files.items():
            file = top / path
            if file.exists():
                undo.callback(file.write_bytes, file.read_bytes())
            else:
                undo.callback(file.unlink)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        yield


def _run(top: Path, job: Job, out: Path) -> None:
    importlib.invalidate_caches()
    results = {}
    for path in job.tests:
        for case in runpy.run_path(str(top / path)).values():
            if isinstance(case, type) and issubclass(case, unittest.TestCase):
                for name in unittest.defaultTestLoader.getTestCaseNames(case):
                    results[f"{case.__name__}.{name}"] = _result(case(name))
    with out.open("ab") as lines:
        lines.write(msgspec.json.encode(results) + b"\n")


def _result(test: unittest.TestCase) -> Result:
    try:
        test.debug()
    except unittest.SkipTest as why:
        return Result("is skipped", str(why))
    except Exception as error:
        told = failures.describe(error, simulated=True)
        return Result("cannot be simulated" if told.kind == "gap" else "fails", told.message)
    return Result("passes")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
