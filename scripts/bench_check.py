"""Times a simulated check and takes its peak memory, for each number of ranks given (default: 2 and 8).

Memory is the proportional set size of all its processes, which counts a shared page once.
An earlier commit is timed beside this one, and the target is at most 0.7 of its time.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

PACKAGE = "python/sglang/srt"


def memory_of(pid: int) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        check = psutil.Process(pid)
        for process in (check, *check.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(options: list[str], ranks: int, code: Path) -> tuple[int, float, float]:
    layout = [f"--{name}-size={ranks}" for name in ("tp", "ep", "attn-dp")]
    command = [sys.executable, "-m", "sglang_guards", "check", *options, "--", *layout]
    started, peak = time.monotonic(), 0
    environment = os.environ | {"PYTHONPATH": str(code / PACKAGE)}
    check = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return check.wait(2), time.monotonic() - started, peak / 2**30
        peak = max(peak, memory_of(check.pid))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", nargs="*", type=int, default=[2, 8])
    parser.add_argument("--sglang", default="0.5.23")
    parser.add_argument("--preset", default="v4.1-flash")
    parser.add_argument("--all-layers", action="store_true")
    parser.add_argument("--baseline", default="2ed1644", metavar="COMMIT")
    args = parser.parse_args()
    options = ["--sglang", args.sglang, "--preset", args.preset, *["--all-layers"] * args.all_layers]
    here = Path(__file__).resolve().parents[1]
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "-C", here, "archive", args.baseline, PACKAGE])
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        sides = {args.baseline: Path(folder), "this": here}
        for code in sides.values():
            measure(options, 2, code)  # Fills the caches.
        print(f"SGLang {args.sglang}, {args.preset} preset, simulated H200, {psutil.cpu_count()} cores")
        print("ranks  commit    exit  seconds  peak GiB  of the baseline's time")
        for ranks in args.ranks:
            results = {name: measure(options, ranks, code) for name, code in sides.items()}
            for name, (status, seconds, gib) in results.items():
                share = seconds / results[args.baseline][1]
                print(f"{ranks:5}  {name:8}  {status:4}  {seconds:7.1f}  {gib:8.1f}  {share:.2f}", flush=True)


if __name__ == "__main__":
    main()
