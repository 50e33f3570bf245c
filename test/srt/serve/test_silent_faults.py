"""Planted faults that raise nothing on a GPU, or only for rare requests."""

import shutil

import pytest

QWEN = "--preset qwen3-30b-a3b -- --tp 2 --attn-dp-size 2"
EAGER = f"{QWEN} --disable-cuda-graph"
IDLE_STEP = ("srt/model_executor/runner/eager_runner.py", "if forward_batch.batch_size > 0:")
LAYER = ("srt/models/qwen3_moe.py", "hidden_states = self.ffn_boundary.prepare(hidden_states, forward_batch)")
long = pytest.mark.long


@pytest.fixture
def planted(check, plant):
    def run(place, *lines, command=EAGER):
        root, where = plant("0.5.21", *place, *lines)
        return check("--sglang", root, "--no-shrink", command).fault, where

    return run


@pytest.mark.long
def test_a_collective_on_the_host_that_only_idle_ranks_make(planted):
    lines = (
        "from sglang.srt.distributed import get_tp_group",
        "torch.distributed.barrier(get_tp_group().cpu_group)",
    )
    fault, where = planted(IDLE_STEP, *lines)
    assert (fault["kind"], fault["ranks"], fault["where"]) == ("hang", [0, 1], where)
    assert f"rank 1: in barrier at {where}" in fault["message"] and "rank 0: in " in fault["message"]


@long
def test_a_hang_between_batches(planted):
    place = "srt/managers/scheduler.py", "self.forward_ct += 1"
    fault, where = planted(place, "batch.forward_mode.is_idle() and self.tp_group.barrier()")
    assert (fault["kind"], fault["where"]) == ("hang", where)


@long
def test_an_index_past_the_end_of_an_activation(planted):
    fault, where = planted(LAYER, "hidden_states[positions]")
    assert fault["where"] == where and "OutOfRange" in fault["message"]


def test_a_pad_row_that_reaches_a_requests_logits(check, plant):
    lines = (
        "if forward_batch.forward_mode.is_decode() and not torch.cuda.is_current_stream_capturing():",
        "    hidden_states[:1] = hidden_states[-1:]",
    )
    root, _ = plant("0.5.21", *LAYER, *lines)
    faults = check("--sglang", root, "--no-shrink", EAGER).report["faults"]
    assert {fault["kind"] for fault in faults} == {"pad-rows"}
    for harm in ("the experts get pad rows", "writes pad rows to slot", "logits are made from pad rows"):
        assert any(harm in fault["message"] for fault in faults), faults


@long
def test_a_rare_fault_is_searched_for_shrunk_and_replayed(check, plant, tmp_path):
    lines = (
        "assert not any(req.sampling_params.min_p and len(req.origin_input_ids) == 15 for req in batch.reqs)"
    )
    root, where = plant("0.5.21", "srt/managers/scheduler.py", "self.forward_ct += 1", lines)
    outcome = check("--sglang", root, "--seed 1 --thorough 600", QWEN)
    assert (outcome.fault["scenario"], outcome.fault["where"]) == ("random", where)
    ((prompt,),) = [each["prompts"] for each in outcome.report["reproducer"]["rounds"]]
    assert len(prompt["tokens"]) == 15 and "The fewest requests that fail: 1 request" in outcome.out

    kept = shutil.copy(tmp_path / "report.json", tmp_path / "kept.json")
    replayed = check("--sglang", root, "--replay", kept, QWEN).fault
    assert (replayed["scenario"], replayed["where"]) == ("replay", where)
    mended = check("--sglang 0.5.21 --replay", kept, QWEN)
    assert (mended.status, mended.report["requests"]) == (0, {"replay": 1})
    assert "only the report's requests were sent" in mended.report["warnings"][0]["message"]


@long
def test_a_patch_is_confirmed(check):
    command = "--sglang 1.0.1 --stock --confirm --preset nemotron-3-nano -- --tp 2 --attn-dp-size 2"
    fault = check(command).fault
    assert (fault["patch"], fault["confirmed"]) == ("nemotron-padded-idle", True)
