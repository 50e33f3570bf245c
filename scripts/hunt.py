"""Looks for wrong sums in published configs: every model on every release, under three layouts in turn.

So each model meets each release and each layout, and each release meets each layout. --all runs every triple.
Reports are kept in --out, and a second run goes on where one stopped. Exit status: 1 if one has a fault.
"""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

import kept_checks
from matrix import Cell, outcome
from sglang_guards.common.versions import RELEASES
from survey import configs

LAYOUTS = {
    "TP=DP=EP": "--tp 2 --attn-dp-size 2 --ep 2",
    "attention TP 2": "--tp 4 --attn-dp-size 2 --ep 4",
    "no EP": "--tp 2 --attn-dp-size 2",
}


def summary(cell, folder):
    layers = cell.check(folder).report().get("sums", ())
    return outcome(cell, folder) + ", sums not followed" * any(layer["not_followed"] for layer in layers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a folder with a subfolder for each model")
    parser.add_argument("--skip", nargs="*", default=[], metavar="MODEL")
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--table", action="store_true", help="print what is known, and run nothing")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("build/hunt"))
    options = parser.parse_args()
    models = [each for each in configs(options.models) if each.name not in options.skip]
    cells = {
        (release, model.name, layout): Cell(
            release, str(options.models / model.name), LAYOUTS[layout], model.gpu, "patched"
        )
        for (i, release), (j, model), (k, layout) in itertools.product(
            *map(enumerate, (RELEASES, models, LAYOUTS))
        )
        if options.all or (i + j) % len(LAYOUTS) == k
    }
    checks = [cell.check(options.out) for cell in cells.values()]
    kept_checks.run(
        [each for each in checks if each.verdict == "not run" and not options.table], options.jobs
    )
    rows = [[*names, summary(cell, options.out)] for names, cell in cells.items()]
    print(kept_checks.markdown(["Release", "Model", "Layout", "Outcome"], rows))
    print(dict(Counter(row[-1] for row in rows)))
    return int(any(each.verdict == "fault" for each in checks))


if __name__ == "__main__":
    sys.exit(main())
