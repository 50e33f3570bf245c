"""Runs functions beside an SGLang, in processes of their own, and says how each ended."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from ..common import settings
from ..common.errors import CouldNotTell
from ..common.text import printable

# The one on which the most wrappers also run with tokens.
GPU = "b200"


class Task(msgspec.Struct):
    function: str
    """As `module:name`."""
    args: Sequence[str] = ()


class Job(msgspec.Struct):
    """One process, which starts without the plugin and runs its tasks in order."""

    tasks: Sequence[Task]
    files: Mapping[str, bytes] = {}
    """By absolute path. They are there for this job alone."""
    has_gpu: bool = True
    """A simulated one."""


class Result(msgspec.Struct):
    outcome: Literal["passes", "fails", "is skipped", "cannot be simulated"]
    error: str = ""
    traceback: str = ""
    value: Any = None
    """What the function returned."""
    log: str = ""
    """What it wrote to standard error."""


def run(root: Path, jobs: Sequence[Job]) -> list[list[Result]]:
    """By job, then by task. `root` holds `sglang/`."""
    from ..launch import planner

    planner.require_simulation(root)
    # The user's choice of patches and policies must not decide a test.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == settings.CACHE or not name.startswith("SGLANG_")
    }
    planner.keep_bytecode(environment)
    # This hides real GPUs as an empty list would, which SGLang's test utilities cannot read.
    environment |= {"CUDA_VISIBLE_DEVICES": "99", "SGLANG_HOST_IP": "127.0.0.1", "no_proxy": "127.0.0.1"}
    # A process cannot give its simulated GPU back.
    results = {
        has_gpu: iter(_in_worker(root, [job for job in jobs if job.has_gpu == has_gpu], environment))
        for has_gpu in sorted({job.has_gpu for job in jobs})
    }
    return [next(results[job.has_gpu]) for job in jobs]


def forget_bytecode(folder: Path) -> None:
    """Of an SGLang that was copied for one run."""
    from ..launch import planner

    planner.keep_bytecode(environment := dict(os.environ))
    if bytecode := environment.get("PYTHONPYCACHEPREFIX"):
        shutil.rmtree(Path(bytecode, *folder.parts[1:]), ignore_errors=True)


def _in_worker(root: Path, jobs: Sequence[Job], environment: Mapping[str, str]) -> list[list[Result]]:
    with tempfile.TemporaryDirectory(prefix="sglang-guards-") as scratch:
        orders, out = Path(scratch, "jobs"), Path(scratch, "results")
        orders.write_bytes(msgspec.json.encode(jobs))
        command = [sys.executable, "-m", f"{__package__}.worker", *map(str, (root.resolve(), orders, out))]
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CouldNotTell(f"the probes could not be run: {printable(cause)}")
        return msgspec.json.Decoder(list[Result]).decode_lines(out.read_bytes())
