"""Times importing and loading the plugin in fresh interpreters. Exits 1 if it is over budget."""

import argparse
import itertools
import os
import statistics
import subprocess
import sys

from sglang_guards.common import releases
from sglang_guards.common.errors import CommandError

BUDGET_MS = 50
TIMED = """
import sys, time
{before}
start = time.perf_counter(), time.process_time()
from sglang_guards import plugin
plugin.load()
{after}
end = time.perf_counter(), time.process_time()
assert plugin.applied(), "no patch was applied"
assert "torch" not in sys.modules, "the plugin imported torch"
print(*(1000 * (later - earlier) for earlier, later in zip(start, end)))
"""
# SGLang's loader has imported these by the time it finds our entry point.
LOADER = "import dataclasses, importlib.metadata, logging"
# What runs before and after the load. Only the load itself has a budget.
CASES = {
    "bare interpreter": ("", ""),
    "after the loader's own imports": (LOADER, ""),
    "the same, with the imports that the first edit needs": (
        LOADER,
        "import sglang_guards.patches, sglang_guards.patching.in_memory",
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sglang", nargs="*", help="release numbers or directories (default: the installed one)"
    )
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument(
        "--baseline",
        metavar="DIR",
        help="a folder with another sglang_guards, to time in turns with this one",
    )
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if args.baseline and not os.path.isdir(os.path.join(args.baseline, "sglang_guards")):
        parser.error(f"{args.baseline} has no sglang_guards")
    try:
        roots = {spec: releases.locate(spec) for spec in args.sglang or [None]}
    except CommandError as error:
        parser.error(str(error))
    is_over = False
    for (spec, root), (case, (before, after)) in itertools.product(roots.items(), CASES.items()):
        paths = {"": str(root)} | ({", baseline": f"{args.baseline}:{root}"} if args.baseline else {})
        script = TIMED.format(before=before, after=after)
        # The first turn writes the cache, and the bytecode that an installed wheel comes with.
        turns = [[load_once(script, path) for path in paths.values()] for _ in range(1 + args.runs)][1:]
        for label, runs in zip(paths, zip(*turns, strict=True), strict=True):
            wall, cpu = zip(*runs, strict=True)
            median = statistics.median(wall)
            is_over |= median >= BUDGET_MS and not (label or after)
            figures = (
                f"median {median:.1f} ms ({statistics.median(cpu):.1f} of CPU), worst {max(wall):.1f} ms"
            )
            print(f"{spec or root}, {case}{label}: {figures}", flush=True)
    return int(is_over)


def load_once(script: str, path: str) -> list[float]:
    """Milliseconds on the clock, and of CPU time."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=env | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return [*map(float, done.stdout.split())]


if __name__ == "__main__":
    sys.exit(main())
