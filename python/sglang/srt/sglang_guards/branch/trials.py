"""`branch --verify`: runs each commit's test before the commit and after it, on a simulated GPU."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from ..common import settings
from ..common.errors import CouldNotTell
from ..common.text import printable
from . import env_settings
from .checkout import Checkout
from .series import Commit

GPU = "b200"


class Job(msgspec.Struct):
    """One process, without the plugin."""

    files: Mapping[str, bytes]
    """In place of the base's, by path from the top of the repository."""
    tests: Sequence[str]
    """Which of those files to run."""


class Result(msgspec.Struct):
    outcome: Literal["passes", "fails", "is skipped", "cannot be simulated"]
    error: str = ""


class Trial(NamedTuple):
    """One commit's results, by test."""

    before: dict[str, Result]
    after: dict[str, Result]

    @property
    def shows_the_fix(self) -> bool:
        outcomes = {result.outcome for result in self.after.values()}
        return outcomes == {"passes"} and any(result.outcome == "fails" for result in self.before.values())


def of(checkout: Checkout, chains: Sequence[Sequence[Commit]]) -> dict[str, Trial]:
    """By patch. Each chain starts from the base."""
    jobs = [job for chain in chains for job in _jobs(checkout, chain)]
    print(f"Running {len(jobs) // 2} commits' tests on a simulated GPU", flush=True)
    results = iter(run(checkout, jobs))
    return {commit.patch.name: Trial(next(results), next(results)) for chain in chains for commit in chain}


def _jobs(checkout: Checkout, chain: Sequence[Commit]) -> Iterator[Job]:
    files: dict[str, bytes] = {}
    for commit in chain:
        test = str(checkout.project / commit.test)
        yield Job(files | {test: commit.files[test]}, [test])
        files = files | commit.files
        yield Job(files, [test])


def run(checkout: Checkout, jobs: Sequence[Job]) -> list[dict[str, Result]]:
    from ..launch import planner

    # The user's choice of policies must not decide a test.
    policies = {name for each in env_settings.SETTINGS for name in (each.name, each.in_plugin)}
    environment = {name: os.environ[name] for name in os.environ.keys() - policies} | {
        settings.DISABLE: "all"
    }
    environment |= {"CUDA_VISIBLE_DEVICES": "", "SGLANG_HOST_IP": "127.0.0.1", "no_proxy": "127.0.0.1"}
    planner.keep_bytecode(environment)
    with tempfile.TemporaryDirectory(prefix="sglang-guards-") as scratch:
        top, orders, out = (Path(scratch, name).resolve() for name in ("sglang-tree", "jobs", "results"))
        checkout.repository.export(checkout.base, str(checkout.package), top)
        root = top / checkout.package.parent
        planner.require_simulation(root)
        orders.write_bytes(msgspec.json.encode(jobs))
        command = [sys.executable, "-m", f"{__package__}.trial_runner", *map(str, (top, root, orders, out))]
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True)
        if bytecode := environment.get("PYTHONPYCACHEPREFIX"):
            shutil.rmtree(Path(bytecode, *top.parent.parts[1:]), ignore_errors=True)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CouldNotTell(f"the tests could not be run, so no branch was made: {printable(cause)}")
        return msgspec.json.Decoder(dict[str, Result]).decode_lines(out.read_bytes())
