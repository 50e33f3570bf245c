"""Times importing and loading the plugin in fresh interpreters. Exits 1 if it is over budget."""

import argparse
import os
import statistics
import subprocess
import sys

from sglang_guards.common import releases
from sglang_guards.common.errors import CommandError

BUDGET_MS = 300
TIMED = """
import sys, time
import importlib.metadata, multiprocessing, packaging.version, pathlib  # SGLang has these by then.
start = time.perf_counter(), time.process_time()
from sglang_guards import plugin
plugin.load()
end = time.perf_counter(), time.process_time()
assert plugin.applied(), "no patch was applied"
assert "torch" not in sys.modules, "the plugin imported torch"
print(*(1000 * (later - earlier) for earlier, later in zip(start, end)))
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sglang", nargs="*", help="release numbers or directories (default: the installed one)"
    )
    parser.add_argument("--runs", type=int, default=21)
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    try:
        roots = {spec: releases.locate(spec) for spec in args.sglang or [None]}
    except CommandError as error:
        parser.error(str(error))
    is_over = False
    for spec, root in roots.items():
        # The first run writes the bytecode that an installed wheel comes with.
        wall, cpu = zip(*[load_once(str(root)) for _ in range(1 + args.runs)][1:], strict=True)
        median = statistics.median(wall)
        is_over |= median >= BUDGET_MS
        figures = f"median {median:.0f} ms ({statistics.median(cpu):.0f} of CPU), worst {max(wall):.0f} ms"
        print(f"{spec or root}: {figures}", flush=True)
    return int(is_over)


def load_once(path: str) -> list[float]:
    """Milliseconds on the clock, and of CPU time."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(
        [sys.executable, "-c", TIMED], env=env | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return [*map(float, done.stdout.split())]


if __name__ == "__main__":
    sys.exit(main())
