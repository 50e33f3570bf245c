"""`--regress sinkhorn` on real SGLang, with patches that wait for their module's import."""

import os
import subprocess
import sys

import pytest
from sglang_guards.common import releases
from sglang_guards.common.errors import BadInput
from sglang_guards.launch import regress

SCRIPT = """
import sys
from sglang_guards import plugin
from sglang_guards import sim
from sglang_guards.launch import regress

sim.install("h200")
regress.install("sinkhorn")
from sglang.srt.plugins import load_plugins

load_plugins()
assert "sglang.kernels.ops.layernorm.mhc" not in sys.modules
from sglang_guards.patches.mhc_sinkhorn.probe import SAMPLES
from sglang_guards.patches.shared.mhc_probe import call

target = "sglang.kernels.ops.layernorm.mhc:hc_split_sinkhorn"
print([tuple(out.shape) for out in call(target, SAMPLES[target], 0)])
print(plugin.applied())
"""


def call_with_no_tokens(disable):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {"PYTHONPATH": str(releases.locate("0.5.23")), "SGLANG_GUARDS_DISABLE": disable}
    env |= {"SGLANG_HOST_IP": "127.0.0.1"}
    return subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True)


def test_the_fault_is_back_without_our_patches():
    done = call_with_no_tokens(disable="all")
    assert done.returncode != 0
    assert "grid=(0, 1, 1)" in done.stderr
    assert "in hc_split_sinkhorn\n    kernel(" in done.stderr


def test_our_patch_applies_on_top_through_sglangs_own_plugin_loader():
    done = call_with_no_tokens(disable="")
    assert done.returncode == 0, done.stderr
    assert "[(0, 1, 4), (0, 1, 4), (0, 1, 4, 4)]" in done.stdout
    assert "mhc-sinkhorn" in done.stdout


def test_only_a_release_with_the_early_out_can_lose_it(release):
    if release.version == "0.5.20":
        with pytest.raises(BadInput, match=r"no early-out to take out in SGLang 0\.5\.20"):
            regress.validate("sinkhorn", release.root)
    else:
        assert regress.validate("sinkhorn", release.root) is None


def test_an_unknown_regression_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="choose from sinkhorn"):
        regress.validate("sinkhorm", tmp_path)
