"""`branch --verify`: runs each commit's test before the commit and after it, without a real GPU."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..probing import runner, tasks
from ..probing.runner import Result
from . import regression_test
from .checkout import Checkout
from .series import Commit


class Attempt(NamedTuple):
    """One process, without the plugin."""

    files: Mapping[str, bytes]
    """In place of the base's, by path from the top of the repository."""
    tests: Sequence[str]
    """Which of those files to run. They get a simulated GPU only if one of them needs it."""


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
    attempts = [attempt for chain in chains for attempt in _attempts(checkout, chain)]
    print(f"Running {len(attempts) // 2} commits' tests, on a simulated GPU where they need one", flush=True)
    results = iter(run(checkout, attempts))
    return {commit.patch.name: Trial(next(results), next(results)) for chain in chains for commit in chain}


def _attempts(checkout: Checkout, chain: Sequence[Commit]) -> Iterator[Attempt]:
    files: dict[str, bytes] = {}
    for commit in chain:
        test = str(checkout.project / commit.test)
        yield Attempt(files | {test: commit.files[test]}, [test])
        files = files | commit.files
        yield Attempt(files, [test])


def run(checkout: Checkout, attempts: Sequence[Attempt]) -> list[dict[str, Result]]:
    with tempfile.TemporaryDirectory(prefix="sglang-guards-") as scratch:
        top = Path(scratch, "sglang-tree").resolve()
        checkout.repository.export(checkout.base, str(checkout.package), top)
        jobs = [_job(top, attempt) for attempt in attempts]
        try:
            results = runner.run(top / checkout.package.parent, jobs)
        finally:
            runner.forget_bytecode(top.parent)
    return [
        {task.args[-1]: result for task, result in zip(job.tasks, each, strict=True)}
        for job, each in zip(jobs, results, strict=True)
    ]


def _job(top: Path, attempt: Attempt) -> runner.Job:
    texts = {str(top / path): attempt.files[path].decode() for path in attempt.tests}
    return runner.Job(
        [tasks.unit_test(file, name) for file, text in texts.items() for name in regression_test.names(text)],
        {str(top / path): content for path, content in attempt.files.items()},
        any(map(regression_test.needs_gpu, texts.values())),
    )
