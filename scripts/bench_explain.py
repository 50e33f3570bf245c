"""Times `explain` on a log of 1 GB whose error comes last, beside a plain count of its lines."""

import os
import subprocess
import sys

NOISE = b"[2026-11-02 03:14:07 DP1 TP1] Decode batch, #running-req: 12, #token: 4096, token usage: 0.01\n"
OUTLIVED = b"""Traceback (most recent call last):
  File "/sglang/srt/managers/tokenizer_manager.py", line 1, in check
ValueError: the prompt is too long
"""
# A writer that is killed leaves a traceback that never ends.
TORN = b'worker-9  |   File "/sglang/srt/managers/scheduler.py", line 1, in run_batch\n'
CRASH = b"""[2026-11-02 03:14:07 DP1 TP1] Scheduler hit an exception: Traceback (most recent call last):
  File "/sglang/srt/layers/engram.py", line 307, in forward
AssertionError: engram serves extend, target-verify and decode, not 4
"""


def measure(command):
    block = NOISE * 1000 + OUTLIVED
    reader = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    for number in range(10**9 // len(block)):
        reader.stdin.write(block + TORN * (number % 100 == 0))
    reader.stdin.write(CRASH)
    reader.stdin.close()
    _, status, used = os.wait4(reader.pid, 0)
    seconds, peak = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
    return f"exit {os.waitstatus_to_exitcode(status)}, {seconds:.1f} s of CPU time, {peak:.0f} MiB"


if __name__ == "__main__":
    print("wc -l:  ", measure(["wc", "-l"]))
    print("explain:", measure([sys.executable, "-m", "sglang_guards", "explain"]))
