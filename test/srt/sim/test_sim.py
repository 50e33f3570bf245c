import os
import subprocess
import sys
from pathlib import Path

import pytest


def run(*cases, **environment):
    command = [sys.executable, "-m", "pytest", "-q", *map(Path(__file__).with_name, cases)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_simulated_device():
    run("sim_cases.py", "index_cases.py", "pad_row_cases.py", "draw_cases.py")


def test_the_cards_memory_and_limits():
    run("card_cases.py")


@pytest.mark.parametrize("version", ["0.5.21", "1.0.1"])
def test_the_kernel_libraries(version):
    run("library_cases.py", TEST_RELEASE=version)
