"""Checks releases by models by GPUs by layouts, stock and patched, in simulation, and prints a table.

Each finished check is kept in --out, so a second run goes on where the first one stopped.
Exit status: 1 if a patched server has a fault, else 3 if one is unknown, else 0.
"""

import argparse
import itertools
import sys
from pathlib import Path
from typing import NamedTuple

import kept_checks
from sglang_guards.common.versions import RELEASES
from sglang_guards.launch.model.presets import PRESETS

SIDES = ("stock", "patched")


class Cell(NamedTuple):
    release: str
    model: str
    layout: str
    gpu: str
    side: str
    seed: int = 0

    def check(self, folder):
        preset = self.model in PRESETS
        options = ["--sglang", self.release, "--gpu", self.gpu, *["--stock"] * (self.side == "stock")]
        options += ["--seed", str(self.seed), "--no-shrink", "--skip-fit"]
        options += ["--preset", self.model, "--"] if preset else ["--", "--model-path", self.model]
        return kept_checks.Check(
            " ".join(map(str, self if self.seed else self[:-1])), options + self.layout.split(), folder
        )


def outcome(cell, folder):
    report = cell.check(folder).report()
    if report["verdict"] != "fault":
        return report["verdict"]
    fault = report["faults"][0]
    return f"fault: {fault['patch'] or Path(fault['where']).name or fault['kind']}"


def table(options):
    columns = list(itertools.product(options.gpu, SIDES))
    header = ["Release", "Model", *["Layout"] * (len(options.layout) > 1), *map(" ".join, columns)]
    rows = []
    for row in itertools.product(options.release, options.model, options.layout):
        names = [row[0], Path(row[1]).name, *[row[2]] * (len(options.layout) > 1)]
        seen = (
            {outcome(Cell(*row, *column, seed), options.out) for seed in options.seed} for column in columns
        )
        rows.append([*names, *(", ".join(sorted(outcomes)) for outcomes in seen)])
    return kept_checks.markdown(header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", nargs="+", default=RELEASES, help="any on PyPI, or folders")
    parser.add_argument("--model", nargs="+", default=list(PRESETS), help="presets, or model paths")
    parser.add_argument("--gpu", nargs="+", default=["h200", "b200"])
    parser.add_argument("--layout", action="append", help="serve arguments, as --layout='--tp 2 ...'")
    parser.add_argument("--side", nargs="*", choices=SIDES, default=SIDES, help="none prints the table")
    parser.add_argument("--seed", nargs="+", type=int, default=[0], help="a cell lists each outcome of these")
    parser.add_argument("--jobs", type=int, default=2, help="checks at a time; each takes about 2 GiB")
    parser.add_argument("--out", type=Path, default=Path("build/matrix"))
    options = parser.parse_args()
    options.layout = options.layout or ["--tp 2 --attn-dp-size 2"]
    axes = options.release, options.model, options.layout, options.gpu, options.side, options.seed
    cells = list(itertools.starmap(Cell, itertools.product(*axes)))
    checks = [cell.check(options.out) for cell in cells]
    kept_checks.run([check for check in checks if check.verdict == "not run"], options.jobs)
    print(table(options))
    patched = {outcome(cell, options.out).partition(":")[0] for cell in cells if cell.side == "patched"}
    return 1 if "fault" in patched else 3 if patched & {"unknown", "not run"} else 0


if __name__ == "__main__":
    sys.exit(main())
