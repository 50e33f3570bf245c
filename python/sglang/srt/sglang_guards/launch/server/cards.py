"""The real GPUs of this machine."""

import json
import subprocess
import sys
from collections.abc import Mapping

from ...common.errors import CouldNotTell

# In a process of its own, so that the check holds no CUDA context.
_ASK = """
import json, torch
print(json.dumps([torch.cuda.get_device_name(card) for card in range(torch.cuda.device_count())]))
"""


def names(environment: Mapping[str, str]) -> list[str]:
    """One for each visible card. There is at least one."""
    done = subprocess.run([sys.executable, "-c", _ASK], env=environment, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise CouldNotTell(f"--on gpu needs a GPU, and torch cannot reach one: {cause}")
    found: list[str] = json.loads(done.stdout.splitlines()[-1])
    if not found:
        raise CouldNotTell("--on gpu needs a GPU, and torch sees none here; --on sim needs none")
    return found
