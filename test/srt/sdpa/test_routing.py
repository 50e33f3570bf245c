import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "gpu"),
    [*itertools.product(["sdpa", "differential", "fallback"], ["h100", "sm107"]), ("race", "h100")],
)
def test_attention_on_a_simulated_gpu(name, gpu):
    cases = Path(__file__).with_name(f"{name}_cases.py")
    env = {name: value for name, value in os.environ.items() if not name.startswith("SGLANG_")}
    command = [sys.executable, "-m", "pytest", "-q", cases]
    done = subprocess.run(command, env=env | {"SIMULATED_GPU": gpu}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
