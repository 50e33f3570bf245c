"""The table by which the simulation refuses steps in a capture, against a real card."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "sim/capture_steps.py"
STEPS = runpy.run_path(str(SCRIPT))["STEPS"]


@pytest.mark.parametrize("name", STEPS)
def test_a_step_ends_as_the_table_says(name):
    # A failed capture spoils its process.
    assert subprocess.check_output([sys.executable, SCRIPT, name], text=True).startswith(STEPS[name][1])
