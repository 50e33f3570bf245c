"""The compiled kernels that the check vouches for at zero rows, each run with the arguments that it gets."""

import subprocess
import sys

import pytest
from sglang_guards.check.analysis.unproven import PROVEN
from sglang_guards.common import releases

START = """
import sys, torch
sys.path.insert(0, sys.argv[1])
from sglang_guards.trace import events, launches
launches.install()
"""
COMPRESS = """
from sglang.kernels.ops.attention.dsv4 import compress

def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype, device="cuda")

def plan(ratio, writes):
    return compress.CompressorPrefillPlan(
        ratio, zeros(0, 16, dtype=torch.uint8), zeros(writes, 8, dtype=torch.uint8), None
    )

with events.recording() as launched:
    for width in (128, 512):
        for tokens in (0, 1):  # A prompt that is shorter than the ratio has no row to compress either.
            for ratio, row, span in ((4, 4 * width, 8), (128, 2 * width, 128)):
                if sys.argv[2] == f"dpsk_v4_compress_{ratio}_v2.prefill" and (ratio, width) != (128, 128):
                    inputs = zeros(4, ratio, row), zeros(tokens, row), zeros(span, width), plan(ratio, tokens)
                    output = compress.compress_forward(*inputs, head_dim=width, compress_ratio=ratio)
                    assert output.shape == (0, width)
        if "norm_rope" in sys.argv[2]:
            cache = zeros(4, 8448 if width == 128 else 37440, dtype=torch.uint8)
            compress.compress_norm_rope_store(
                zeros(0, width), plan(4, 1), norm_weight=zeros(width), norm_eps=1e-6, page_size=64,
                freq_cis=zeros(64, 32, dtype=torch.complex64), out_loc=zeros(1, dtype=torch.int64),
                kvcache=cache,
            )
            assert not cache.any()
"""
SOFTMAX = """
from sglang.kernels.ops.sampling import softmax_jit

with events.recording() as launched:
    assert softmax_jit.softmax(torch.empty(0, 129280, device="cuda")).shape == (0, 129280)
launched = [launch for launch in launched if launch.shapes]  # It also asks for the card's occupancy.
"""
END = """
torch.ones(1, device="cuda").item()  # A refused launch's error goes to whoever asks next.
assert {launch.name for launch in launched} == {sys.argv[2]}
"""


@pytest.mark.parametrize(("kernel", "release"), [(name, each) for name in PROVEN for each in PROVEN[name]])
def test_it_accepts_zero_rows(hopper, kernel, release):
    script = SOFTMAX if "softmax" in kernel else COMPRESS
    # In a process of its own, as a failed launch would spoil the GPU for every later test.
    command = [sys.executable, "-c", START + script + END, releases.locate(release), kernel]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
