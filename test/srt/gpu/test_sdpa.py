import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("file", ["gpu/sdpa_gpu_cases.py", "sdpa/differential_cases.py"])
def test_attention_with_real_kernels(hopper, file):
    cases = Path(__file__).parents[1] / file
    env = {name: value for name, value in os.environ.items() if not name.startswith("SGLANG_")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", cases], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
