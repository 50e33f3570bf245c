"""The real GPUs of this machine."""

import json
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple

from ...common.errors import CouldNotTell

# In a process of its own, so that the check holds no CUDA context.
_ASK = """
import json, torch
cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
print(json.dumps([[card.name, card.total_memory] for card in cards]))
"""


class Card(NamedTuple):
    name: str
    memory_bytes: int


def visible(environment: Mapping[str, str]) -> list[Card]:
    """There is at least one."""
    done = subprocess.run([sys.executable, "-c", _ASK], env=environment, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise CouldNotTell(f"--on gpu needs a GPU, and torch cannot reach one: {cause}")
    found = [Card(*each) for each in json.loads(done.stdout.splitlines()[-1])]
    if not found:
        raise CouldNotTell("--on gpu needs a GPU, and torch sees none here; --on sim needs none")
    return found
