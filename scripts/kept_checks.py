"""Runs many checks and keeps each one's report, so that a second run goes on where the first one stopped."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

BAD_INPUT = 2
# A failed download or a port that was taken says nothing about SGLang, so the next run tries again.
PASSING_TROUBLE = re.compile('"kind": "setup"|this machine is in the way')


class Check(NamedTuple):
    name: str
    arguments: list[str]
    folder: Path

    def file(self, suffix=".json"):
        return self.folder / (re.sub(r"[^\w.-]+", "_", self.name) + suffix)

    def report(self):
        """Besides the check's own verdicts, there are "refused" and "not run"."""
        return json.loads(self.file().read_text()) if self.file().exists() else {"verdict": "not run"}

    @property
    def verdict(self):
        return self.report()["verdict"]

    def run(self, keep_logs):
        draft = self.file(".new")
        draft.unlink(missing_ok=True)
        options = ["--report", draft, *["--logs", self.file(".logs")] * keep_logs]
        command = [sys.executable, "-m", "sglang_guards", "check", *options, *self.arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        last_line = done.stderr.strip().rpartition("\n")[2]
        if done.returncode == BAD_INPUT:
            draft.write_text(json.dumps({"verdict": "refused", "why": last_line}))
        if done.returncode in range(4) and draft.exists() and not PASSING_TROUBLE.search(draft.read_text()):
            draft.replace(self.file())
            outcome = self.verdict + f" ({last_line})" * (done.returncode == BAD_INPUT)
        else:
            self.file().unlink(missing_ok=True)
            outcome = f"not run ({last_line})"
        print(f"{self.name}: {outcome}", file=sys.stderr, flush=True)


def run(checks, jobs, keep_logs=False):
    for check in checks:
        check.folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda check: check.run(keep_logs), checks))


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
