"""Times simulated checks and takes their peak memory, optionally beside another commit of this project.

Memory is the proportional set size of all of a check's processes, which counts a shared page once.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
SOURCE = "python/sglang/srt"
DEEP_EP = "--moe-a2a-backend deepep --moe-dense-tp-size 1 --enable-dp-lm-head --cuda-graph-max-bs-decode 128"
# MODELS stands for a folder that has each model's published config.json in a folder of its name.
CHECKS = {
    "qwen3": "--preset qwen3-30b-a3b -- --tp 2 --attn-dp-size 2",
    "v4-flash": "--preset v4-flash -- --tp 8 --attn-dp-size 8",
    "v4-pro": "--skip-fit --gpu b200 -- --model-path MODELS/DeepSeek-V4-Pro --tp 8 --attn-dp-size 8"
    " --moe-a2a-backend megamoe --tokenizer-worker-num 8",
    **{
        f"r1-{ranks}": f"--skip-fit -- --model-path MODELS/DeepSeek-R1 --tp {ranks} --attn-dp-size {ranks}"
        f" --nnodes {max(1, ranks // 8)} {DEEP_EP}"
        for ranks in (2, 4, 8, 16, 32)
    },
}


class Run(NamedTuple):
    status: int
    seconds: float
    gib: float


def memory_of(pid: int) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        check = psutil.Process(pid)
        for process in (check, *check.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(tree: Path, words: list[str]) -> Run:
    started, peak = time.monotonic(), 0
    check = subprocess.Popen(
        [sys.executable, "-m", "sglang_guards", "check", *words],
        env=os.environ | {"PYTHONPATH": str(tree / SOURCE)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return Run(check.wait(5), time.monotonic() - started, peak / 2**30)
        peak = max(peak, memory_of(check.pid))


def export(commit: str, folder: Path) -> Path:
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", commit, SOURCE], check=True, stdout=subprocess.PIPE
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=["qwen3", "v4-flash"], help=", ".join(CHECKS))
    parser.add_argument("--sglang", default="1.0.1")
    parser.add_argument("--models", type=Path, help="needed by the checks that have no preset")
    parser.add_argument("--beside", metavar="COMMIT", help="take turns with this commit")
    parser.add_argument("--runs", type=int, default=3, help="after one that fills the caches")
    args = parser.parse_args()
    for name in args.checks:
        if name not in CHECKS or ("MODELS" in CHECKS[name] and not args.models):
            parser.error(f"{name} needs --models" if name in CHECKS else f"there is no check {name}")
    print(f"SGLang {args.sglang}, simulated, {psutil.cpu_count()} cores, medians of {args.runs}")
    print("check      code        exit  seconds  peak GiB  each run")
    worst, warmed = 0, set()
    with tempfile.TemporaryDirectory() as folder:
        trees = {"this": ROOT} | ({args.beside: export(args.beside, Path(folder))} if args.beside else {})
        for name in args.checks:
            words = ["--sglang", args.sglang, *CHECKS[name].split()]
            words = [word.replace("MODELS", str(args.models)) for word in words]
            # The caches are by model, not by layout.
            if (model := name.rstrip("0123456789")) not in warmed:
                warmed.add(model)
                for tree in trees.values():
                    measure(tree, words)
            turns = [[measure(tree, words) for tree in trees.values()] for _ in range(args.runs)]
            for label, runs in zip(trees, zip(*turns, strict=True), strict=True):
                status, (_, seconds, gib) = max(runs).status, map(statistics.median, zip(*runs, strict=True))
                each = " ".join(f"{run.seconds:.1f}" for run in runs)
                print(f"{name:10} {label:10} {status:5}  {seconds:7.1f}  {gib:8.1f}  {each}", flush=True)
                worst = max(worst, status)
    return worst


if __name__ == "__main__":
    sys.exit(main())
