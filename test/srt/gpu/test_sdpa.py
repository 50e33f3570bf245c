import os
import subprocess
import sys
from pathlib import Path


def test_attention_with_real_kernels(hopper):
    cases = Path(__file__).with_name("sdpa_gpu_cases.py")
    env = {name: value for name, value in os.environ.items() if not name.startswith("SGLANG_")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", cases], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
