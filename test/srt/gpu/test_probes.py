"""Each patch's probe on the real card, with the newest release that needs the patch."""

import subprocess
import sys

import pytest
from sglang_guards.common import releases
from sglang_guards.patches import PATCHES
from sglang_guards.patching.assessment import assess
from sglang_guards.patching.patch import PatchState

RELEASES = "1.0.1", "0.5.21", "0.5.20"
PROBE = """
import importlib, sys, torch
root, folder, side, *targets = sys.argv[1:]
sys.path.insert(0, root)
if side == "patched":
    importlib.import_module("sglang_guards.plugin").load()
probe = importlib.import_module(f"sglang_guards.patches.{folder}.probe").probe
for target in targets:
    importlib.import_module(target.partition(":")[0])
print("imported", flush=True)
probe(*targets)
torch.ones(1, device="cuda").item()  # A refused launch's error goes to whoever asks next.
"""


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name)
def test_the_probe_fails_without_the_patch_and_passes_with_it(hopper, patch):
    assessed = ((root, *assess(root, [patch])) for root in map(releases.locate, RELEASES))
    root, found = next((root, each) for root, each in assessed if each.state is PatchState.APPLIED)
    # Each side has a process of its own, as a failed kernel can spoil the GPU for what follows.
    stock, patched = (
        subprocess.run(
            [sys.executable, "-c", PROBE, root, patch.folder, side, *found.targets],
            capture_output=True,
            text=True,
        )
        for side in ("stock", "patched")
    )
    assert patched.returncode == 0, patched.stderr
    assert stock.returncode and "imported" in stock.stdout, stock.stderr
    print(f"{patch.name} on {root.name}, stock: {stock.stderr.strip().splitlines()[-1]}")
