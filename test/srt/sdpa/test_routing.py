import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sglang_guards.common import releases

ENV = {name: value for name, value in os.environ.items() if not name.startswith("SGLANG_")}


@pytest.mark.parametrize(
    ("name", "gpu"),
    [*itertools.product(["sdpa", "differential", "fallback"], ["h100", "sm107"]), ("size", "h100")],
)
def test_attention_on_a_simulated_gpu(name, gpu):
    cases = Path(__file__).with_name(f"{name}_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", cases]
    done = subprocess.run(command, env=ENV | {"SIMULATED_GPU": gpu}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("version", ["0.5.20", "1.0.1"])
def test_deterministic_inference_comes_from_the_servers_arguments(version):
    """As in a Ray actor, which gets those but not the launcher's environment."""
    command = [sys.executable, Path(__file__).with_name("published_arguments.py"), releases.locate(version)]
    done = subprocess.run(command, env=ENV, capture_output=True, text=True)
    assert done.stdout.split()[-2:] == ["torch.cudnn_attention", "torch.flash_attention"], done.stderr
