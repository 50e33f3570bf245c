"""Times `explain` on a log of 1 GB whose error comes last, beside a plain count of its lines."""

import resource
import subprocess
import sys
import time

NOISE = b"[2026-11-02 03:14:07 DP1 TP1] Decode batch, #running-req: 12, #token: 4096, token usage: 0.01\n"
OUTLIVED = b"""Traceback (most recent call last):
  File "/sglang/srt/managers/tokenizer_manager.py", line 1, in check
ValueError: the prompt is too long
"""
CRASH = b"""[2026-11-02 03:14:07 DP1 TP1] Scheduler hit an exception: Traceback (most recent call last):
  File "/sglang/srt/layers/engram.py", line 307, in forward
AssertionError: engram serves extend, target-verify and decode, not 4
"""


def measure(command):
    began, block = time.monotonic(), NOISE * 1000 + OUTLIVED
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as reader:
        for _ in range(10**9 // len(block)):
            reader.stdin.write(block)
        reader.stdin.write(CRASH)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return f"exit {reader.returncode}, {time.monotonic() - began:.1f} s, {peak:.0f} MiB"


if __name__ == "__main__":
    print("wc -l:  ", measure(["wc", "-l"]))
    print("explain:", measure([sys.executable, "-m", "sglang_guards", "explain"]))
