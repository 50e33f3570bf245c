"""Times `check --list` on the files given, or on a script that asks much of its programs."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """#!/bin/bash
#SBATCH --nodes=2
set -euo pipefail
log() { echo "$(date +%T) $*"; }
command -v nvidia-smi > /dev/null || exit 1
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
for role in prefill decode; do
    log "starting $role"
    srun python3 -m sglang.launch_server --tp 16 --nnodes 2 --dist-init-addr "$head:5000" \\
        --disaggregation-mode $role > "$role.log" 2>&1 &
    until curl -sf "$head/health"; do sleep 5; done
done
wait
"""


def seconds(file: Path) -> float:
    started = time.monotonic()
    command = [sys.executable, "-m", "sglang_guards", "check", "--list", "--from", file]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - started


with tempfile.TemporaryDirectory() as folder:
    (own := Path(folder, "slurm.sh")).write_text(SCRIPT)
    for file in list(map(Path, sys.argv[1:])) or [own]:
        print(f"{file.name}: {statistics.median(seconds(file) for _ in range(5)):.1f} s, the median of 5")
