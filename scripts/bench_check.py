"""Times a simulated check and takes its peak memory, for each number of ranks given (default: 2 and 8).

Memory is the proportional set size of all its processes, which counts a shared page once.
"""

import argparse
import contextlib
import subprocess
import sys
import time

import psutil


def memory_of(pid: int) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        check = psutil.Process(pid)
        for process in (check, *check.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(options: list[str], ranks: int) -> tuple[int, float, float]:
    layout = [f"--{name}-size={ranks}" for name in ("tp", "ep", "attn-dp")]
    command = [sys.executable, "-m", "sglang_guards", "check", *options, "--", *layout]
    started, peak = time.monotonic(), 0
    check = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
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
    args = parser.parse_args()
    options = ["--sglang", args.sglang, "--preset", args.preset, *["--all-layers"] * args.all_layers]
    measure(options, 2)  # Fills the caches.
    print(f"SGLang {args.sglang}, {args.preset} preset, simulated H200, {psutil.cpu_count()} cores")
    print("ranks  exit  seconds  peak GiB")
    for ranks in args.ranks:
        status, seconds, gib = measure(options, ranks)
        print(f"{ranks:5}  {status:4}  {seconds:7.1f}  {gib:8.1f}", flush=True)


if __name__ == "__main__":
    main()
