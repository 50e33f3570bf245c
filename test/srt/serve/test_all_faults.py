"""Checks that start several servers in turn: all faults, known faults, and two releases."""

import re
import shutil

import pytest
from small_servers import EAGLE, model_arguments

pytestmark = pytest.mark.long
EAGER = "--cuda-graph-backend-decode disabled --cuda-graph-backend-prefill disabled"


def test_every_fault_that_the_patches_mend_is_listed(check, tmp_path):
    model = model_arguments("v3.2", tmp_path)
    outcome = check(
        "--sglang 1.0.1 --stock --all-faults --no-shrink", *model, f"--tp 4 --attn-dp-size 2 {EAGLE}"
    )
    assert (outcome.status, outcome.report["unknowns"], outcome.report["patches"]) == (1, [], []), str(
        outcome
    )
    assert {each["patch"] for each in outcome.report["faults"]} == {
        "dsa-fa3-padding",
        "logits-copy-bounds",
    }
    # With those alone a server gets through everything, so no other patch has a fault to mend here.
    assert {"no-graph", "chunked", "random"} <= {*outcome.report["finished"]}
    assert not any("left out" in note for note in outcome.report["notes"])


def test_a_planted_fault_is_new_once_and_then_known(check, plant, small_llama, tmp_path):
    raising = "assert not logits_metadata.extend_return_logprob, 'planted'"
    root, _ = plant("1.0.1", "srt/layers/logits_processor.py", "# Multi-item scoring only", raising)
    command = f"--sglang {root} -- --model-path {small_llama} --tp 1"
    first = check("--no-shrink --all-faults", command)
    assert {each["message"] for each in first.report["faults"]} == {"AssertionError: planted"}, str(first)
    shutil.copy(tmp_path / "report.json", tmp_path / "known.json")
    outcome = check("--known", tmp_path / "known.json", command)
    assert (outcome.status, len(outcome.report["known"])) == (0, len(first.report["faults"])), str(outcome)
    assert "burst" in outcome.report["finished"] and "scored" not in outcome.report["finished"]


def test_two_releases_differ_in_flags_and_patches(check, tmp_path):
    model = model_arguments("nemotron-mtp", tmp_path)  # A preset gets no forecast.
    outcome = check(
        "--sglang 0.5.20 --sglang 1.0.1", *model, f"--tp 2 --dp 2 --enable-dp-attention {EAGER}", fit=True
    )
    assert outcome.status == 0, str(outcome)
    old, new = outcome.report["servers"]
    assert "nemotron-padded-idle" not in old["needs"] and new["needs"] == ["nemotron-padded-idle"]
    table = outcome.out.partition("is the worst verdict on SGLang 0.5.20 and 1.0.1")[2]
    assert re.search(r"Flags +none to change +.*--enable-dp-attention", table), table
    assert re.search(r"KV cache +[\d.]+ GiB.* [\d.]+ GiB", table) and "nemotron-padded-idle" in table
