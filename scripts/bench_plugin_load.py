"""Times importing and loading the plugin in fresh interpreters. Exits 1 if it is over budget."""

import argparse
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
start = time.perf_counter()
from sglang_guards import plugin
plugin.load()
elapsed = time.perf_counter() - start
assert plugin.applied(), "no patch was applied"
assert "torch" not in sys.modules, "the plugin imported torch"
print(1000 * elapsed)
"""
CASES = {
    "bare interpreter": "",
    # SGLang's loader has imported these by the time it finds our entry point.
    "after the loader's own imports": "import dataclasses, importlib.metadata, logging",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sglang", nargs="*", help="release numbers or directories (default: the installed one)"
    )
    parser.add_argument("--runs", type=int, default=21)
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    slowest = 0.0
    for spec in args.sglang or [None]:
        try:
            root = releases.locate(spec)
        except CommandError as error:
            parser.error(str(error))
        env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        env["PYTHONPATH"] = str(root)
        for case, before in CASES.items():
            # The first run writes the bytecode that an installed wheel comes with.
            times = [load_once(before, env) for _ in range(1 + args.runs)][1:]
            median = statistics.median(times)
            slowest = max(slowest, median)
            print(f"{spec or root}, {case}: median {median:.1f} ms, worst {max(times):.1f} ms")
    return int(slowest >= BUDGET_MS)


def load_once(before: str, env: dict[str, str]) -> float:
    command = [sys.executable, "-c", TIMED.format(before=before)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout)


if __name__ == "__main__":
    sys.exit(main())
