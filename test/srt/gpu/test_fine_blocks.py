"""The values of `moe-fine-blocks`, with SGLang 1.0.1's real kernels."""

import subprocess
import sys

from sglang_guards.common import releases

SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
from sglang_guards import plugin
from sglang_guards.patches.moe_fine_blocks import probe

if sys.argv[2] == "patched":
    plugin.load()
output, expected = probe.outputs()
print(float((output - expected).norm() / expected.norm()))
probe.probe()
"""


def run(side):
    command = [sys.executable, "-c", SCRIPT, releases.locate("1.0.1"), side]
    return subprocess.run(command, capture_output=True, text=True)


def test_stock_refuses_the_scales():
    assert "assert triton.cdiv(A.shape[-1], block_k) == A_scale.shape[-1]" in run("stock").stderr


def test_patched_is_within_fp8_rounding_of_plain_torch():
    done = run("patched")
    assert done.returncode == 0, done.stderr
    print(f"relative error {done.stdout}")
    # Zero would mean that nothing was rounded to FP8.
    assert float(done.stdout.split()[-1]) > 0
