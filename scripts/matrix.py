"""Checks releases by models by GPUs by layouts, stock and patched, in simulation, and prints a table.

Each finished check is kept in --out, so a second run goes on where the first one stopped.
Exit status: 1 if a patched server has a fault, else 3 if one is unknown, else 0.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from sglang_guards.check.presets import PRESETS

RELEASES = ("1.0.1", "0.5.23", "0.5.22", "0.5.21", "0.5.20")
SIDES = ("stock", "patched")
BAD_INPUT = 2
# A failed download or a port that was taken says nothing about SGLang, so the next run tries again.
PASSING_TROUBLE = re.compile('"kind": "setup"|this machine is in the way')


class Cell(NamedTuple):
    release: str
    model: str
    layout: str
    gpu: str
    side: str

    def file(self, folder):
        return folder / (re.sub(r"[^\w.-]+", "_", " ".join(self)) + ".json")

    def command(self):
        preset = self.model in PRESETS
        options = ["--sglang", self.release, "--gpu", self.gpu, *["--stock"] * (self.side == "stock")]
        options += ["--preset", self.model, "--"] if preset else ["--", "--model-path", self.model]
        return options + self.layout.split()


def run(cell, folder):
    kept = cell.file(folder)
    draft = kept.with_suffix(".new")
    check = [sys.executable, "-m", "sglang_guards", "check", "--report", draft, *cell.command()]
    done = subprocess.run(check, capture_output=True, text=True)
    if done.returncode == BAD_INPUT:
        draft.write_text(json.dumps({"verdict": "refused", "why": done.stderr.strip().rpartition("\n")[2]}))
    if done.returncode in range(4) and draft.exists() and not PASSING_TROUBLE.search(draft.read_text()):
        draft.replace(kept)
    print(f"{' '.join(cell)}: {outcome(cell, folder)}", file=sys.stderr, flush=True)


def outcome(cell, folder):
    if not cell.file(folder).exists():
        return "not run"
    report = json.loads(cell.file(folder).read_text())
    if report["verdict"] != "fault":
        return report["verdict"]
    fault = report["faults"][0]
    return f"fault: {fault['patch'] or Path(fault['where']).name or fault['kind']}"


def table(options):
    columns = list(itertools.product(options.gpu, SIDES))
    rows = [["Release", "Model", *["Layout"] * (len(options.layout) > 1), *map(" ".join, columns)]]
    rows.append(["---"] * len(rows[0]))
    for row in itertools.product(options.release, options.model, options.layout):
        names = [row[0], Path(row[1]).name, *[row[2]] * (len(options.layout) > 1)]
        rows.append([*names, *(outcome(Cell(*row, *column), options.out) for column in columns)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", nargs="+", default=RELEASES, help="any on PyPI, or folders")
    parser.add_argument("--model", nargs="+", default=list(PRESETS), help="presets, or model paths")
    parser.add_argument("--gpu", nargs="+", default=["h200", "b200"])
    parser.add_argument("--layout", action="append", help="serve arguments, as --layout='--tp 2 ...'")
    parser.add_argument("--side", nargs="*", choices=SIDES, default=SIDES, help="none prints the table")
    parser.add_argument("--jobs", type=int, default=2, help="checks at a time; each takes about 2 GiB")
    parser.add_argument("--out", type=Path, default=Path("build/matrix"))
    options = parser.parse_args()
    options.layout = options.layout or ["--tp 2 --attn-dp-size 2"]
    options.out.mkdir(parents=True, exist_ok=True)
    axes = options.release, options.model, options.layout, options.gpu, options.side
    cells = list(itertools.starmap(Cell, itertools.product(*axes)))
    with ThreadPoolExecutor(options.jobs) as jobs:
        list(
            jobs.map(
                lambda cell: run(cell, options.out), [c for c in cells if not c.file(options.out).exists()]
            )
        )
    print(table(options))
    patched = {outcome(cell, options.out).partition(":")[0] for cell in cells if cell.side == "patched"}
    return 1 if "fault" in patched else 3 if patched & {"unknown", "not run"} else 0


if __name__ == "__main__":
    sys.exit(main())
