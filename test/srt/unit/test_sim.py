import subprocess
import sys
from pathlib import Path


def test_the_simulated_device():
    cases = Path(__file__).with_name("sim_cases.py")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
