"""The values of `moe-fine-blocks`, with SGLang 1.0.1's real kernels."""

import subprocess
import sys

from sglang_guards.common import releases

SCRIPT = """
import sys, torch
sys.path.insert(0, sys.argv[1])
from sglang_guards import plugin
from sglang_guards.patches.moe_fine_blocks.probe import down_projection

if sys.argv[2] == "patched":
    plugin.load()
torch.manual_seed(0)
gate_up = torch.randn(16, 384, dtype=torch.bfloat16, device="cuda")
gate_up[:, 320:] *= 8  # So that the activation's two scales differ, and a wrong one would show.
weight = torch.randn(1, 128, 192, device="cuda").to(torch.float8_e4m3fn)
scales = torch.tensor([[[4.0, 8.0, 0.5]]], device="cuda")
gate, up = gate_up.float().chunk(2, dim=1)
expected = (torch.nn.functional.silu(gate) * up) @ (weight.float() * scales.repeat_interleave(64, 2))[0].T
print(float((down_projection(gate_up, weight, scales) - expected).norm() / expected.norm()))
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
    assert float(done.stdout.split()[-1]) < 0.04
