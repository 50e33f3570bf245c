"""A rewritten SGLang is not called fixed, or free of a fault, without evidence."""

import json
import subprocess
import sys

import pytest
from sglang_guards.common import releases
from sglang_guards.patches import PATCHES
from sglang_guards.patching.assessment import assess_texts
from sglang_guards.patching.patch import PatchState
from sglang_guards.patching.source import read

NEMOTRON, UTILS = "srt/models/nemotron_h.py", "srt/models/utils.py"
OVERLAP, MHC = "srt/batch_overlap/two_batch_overlap.py", "kernels/ops/layernorm/mhc.py"
IDLE = "        if forward_batch.forward_mode.is_idle():\n            return hidden_states\n"
IDLE_BY_NAME = IDLE.replace("if ", "idle = ").replace(":\n", "\n        if idle:\n")
FINISHED = IDLE.replace("return hidden_states", "return self.boundary.finish(hidden_states, forward_batch)")
FIELD, RESULTS = '            "return_pooled_hidden_states",\n', "return post_mix, comb_mix, layer_input"
NOT_IDLE = "        and not forward_mode.is_idle()\n"
A, F, D = PatchState.APPLIED, PatchState.FIXED_UPSTREAM, PatchState.DRIFTED


@pytest.mark.parametrize(
    ("patch", "path", "old", "new", "state"),
    [
        ("nemotron-padded-idle", NEMOTRON, IDLE, IDLE_BY_NAME, A),
        ("nemotron-padded-idle", NEMOTRON, IDLE, FINISHED, F),
        ("nemotron-padded-idle", NEMOTRON, "forward_mode.is_idle()", "is_resting", D),
        ("overlap-verify", OVERLAP, FIELD, f"{FIELD}            # What of max_seq_len_host?\n", A),
        ("overlap-verify", OVERLAP, FIELD, f'{FIELD}            "max_seq_len_host",\n', F),
        ("moe-padded-idle", UTILS, NOT_IDLE, "        and forward_mode != IDLE\n", A),
        ("moe-padded-idle", UTILS, NOT_IDLE, "", F),
        ("moe-padded-idle", UTILS, "is_non_idle_and_non_empty", "has_work", D),
        ("moe-padded-idle", UTILS, "is_non_idle_and_non_empty(forward_mode, ", "has_work(", D),
        ("mhc-combine", MHC, "def mhc_stream_mean(", "def average(", D),
        ("mhc-pre-post", MHC, RESULTS, "return comb_mix, post_mix, layer_input", D),
        ("mhc-pre-post", MHC, RESULTS, "return Mixes(post_mix, comb_mix, layer_input)", D),
    ],
)
def test_the_state_after_a_rewrite(patch, path, old, new, state):
    root = releases.locate("1.0.1")
    text = read(root, path)
    assert old in text
    text = text.replace(old, new)
    if "average" in new:
        text = text.replace("stream_mean", "average")
    chosen = [each for each in PATCHES if each.name == patch]
    (assessment,) = assess_texts(lambda asked: text if asked == path else read(root, asked), chosen)
    assert assessment.state is state, assessment.detail


@pytest.mark.long
def test_verify_settles_what_the_source_does_not_show(plant):
    # A fix in words that no pattern knows, and a result whose dtype the early-out no longer has.
    root, _ = plant("1.0.1", UTILS, "and not forward_mode.is_idle()", "and len(hidden_states) > 0 or False")
    file = root / "sglang" / MHC
    text = file.read_text().replace(f"    {RESULTS}", f"    comb_mix = comb_mix.half()\n    {RESULTS}")
    file.unlink()
    file.write_text(text)
    command = [sys.executable, "-m", "sglang_guards", "status", "--verify", "--json", "--sglang", root]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    found = {each["name"]: (each["state"], each["verified"]) for each in json.loads(done.stdout)["patches"]}
    assert found["moe-padded-idle"] == (F, True) and found["mhc-pre-post"] == (D, True)
    assert found["nemotron-padded-idle"] == (A, True) and found["mhc-sinkhorn"] == (F, True)
