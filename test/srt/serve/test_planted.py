"""Faults that the check has never been told of, planted in a copy of SGLang."""

from xml.etree import ElementTree

import pytest

QWEN = "--preset qwen3-30b-a3b -- --tp 2 --attn-dp-size 2"
EAGER = f"{QWEN} --disable-cuda-graph"
IDLE_STEP = ("srt/model_executor/runner/eager_runner.py", "if forward_batch.batch_size > 0:")
LAYER = ("srt/models/qwen3_moe.py", "hidden_states = self.ffn_boundary.prepare(hidden_states, forward_batch)")


@pytest.fixture
def planted(check, plant):
    def run(place, *lines, command=EAGER):
        root, where = plant("0.5.21", *place, *lines)
        return check("--sglang", root, command), where

    return run


@pytest.mark.long
def test_the_copy_passes_with_nothing_planted(planted):
    report = planted(IDLE_STEP, "pass", command=QWEN)[0].passed
    reached = {shape for shapes in report["ranks"]["1"].values() for shape in shapes}
    assert reached >= {"idle", "padded-idle", "idle-as-extend", "idle-in-graph"}
    assert report["warnings"] == report["unproven"] == [] and report["requests"]["scored"] == 1


@pytest.mark.long
def test_a_zero_grid(planted):
    lines = (
        "from sglang.kernels.ops.layernorm.mhc import hc_split_sinkhorn_kernel as build",
        "n = forward_batch.batch_size",
        "shapes = (n, 24), (3,), (24,), (n, 4), (n, 4), (n, 4, 4)",
        "build(4, 20, 1e-6)(*[torch.zeros(shape, device='cuda') for shape in shapes])",
    )
    outcome, where = planted(IDLE_STEP, *lines, command=f"--stock {EAGER}")
    assert (outcome.fault["kind"], outcome.fault["where"]) == ("zero-grid", where)


@pytest.mark.long
def test_an_operation_on_an_empty_tensor(planted, tmp_path):
    junit = tmp_path / "junit.xml"
    outcome, where = planted(IDLE_STEP, "forward_batch.input_ids.max()", command=f"--junit {junit} {EAGER}")
    fault = outcome.fault
    assert (fault["kind"], fault["ranks"], fault["where"], fault["patch"]) == ("exception", [1], where, None)
    with open(outcome.report["logs"]) as log:
        assert "rank 1 (DP rank 1) failed in an idle step (zero-row IDLE batch" in log.read()
    (failure,) = ElementTree.parse(junit).findall("testsuite/testcase[@name='warmup']/failure")
    assert where in failure.text


@pytest.mark.long
def test_an_unhandled_mode(planted):
    outcome, where = planted(LAYER, "{'EXTEND': 0, 'DECODE': 1}[forward_batch.forward_mode.name]")
    assert (outcome.fault["where"], outcome.fault["message"]) == (where, "KeyError: 'IDLE'")


@pytest.mark.long
def test_a_padded_count(planted):
    outcome, where = planted(IDLE_STEP, "forward_batch.positions.view(forward_batch._original_batch_size)")
    assert (outcome.fault["ranks"], outcome.fault["where"]) == ([1], where)
    assert "padded-idle" in outcome.report["ranks"]["1"]["warmup"]


@pytest.mark.long
def test_stale_metadata(planted):
    lines = (
        "stale = model_runner.attn_backend.forward_metadata",
        "stale and forward_batch.seq_lens[stale.cu_seqlens_q[:-1]]",
    )
    outcome, where = planted(IDLE_STEP, *lines)
    assert (outcome.fault["kind"], outcome.fault["where"]) == ("exception", where)


def test_a_skipped_collective(planted):
    lines = (
        "if not forward_batch.forward_mode.is_idle():",
        "    from sglang.srt.distributed import tensor_model_parallel_all_reduce as add_up",
        "    add_up(torch.zeros(8, 2048, dtype=torch.bfloat16, device='cuda'))",
    )
    outcome, where = planted(LAYER, *lines)
    fault = outcome.fault
    assert (fault["kind"], fault["ranks"]) == ("collective", [0, 1])
    assert f"rank 0: all_reduce of [16384] bfloat16 at {where} in layer 0; rank 1: " in fault["message"]


@pytest.mark.long
def test_ranks_that_meet_in_different_layers(planted):
    lines = (
        "if self.layer_id == forward_batch.forward_mode.is_idle():",
        "    from sglang.srt.distributed import tensor_model_parallel_all_reduce as add_up",
        "    add_up(torch.zeros(9, 2048, dtype=torch.bfloat16, device='cuda'))",
    )
    outcome, where = planted(LAYER, *lines)
    assert outcome.fault["kind"] == "collective" and f"{where} in layer 0" in outcome.fault["message"]


@pytest.mark.long
def test_a_graph_against_an_eager_step(planted):
    place = (
        "srt/model_executor/runner/decode_cuda_graph_runner.py",
        "if forward_batch.replace_embeds is not",
    )
    outcome, where = planted(place, "if forward_batch.forward_mode.is_idle(): return False", command=QWEN)
    fault = outcome.fault
    assert (fault["kind"], fault["where"]) == ("collective", where)
    assert "some ranks replay a graph while others run eagerly" in fault["message"]
    assert fault["message"].count(" at srt/layers/") == 2


@pytest.mark.long
def test_a_fault_that_a_capture_wraps_in_its_own_error(planted):
    command = f"{QWEN} --cuda-graph-backend-prefill disabled"
    outcome, where = planted(LAYER, "assert not forward_batch.forward_mode.is_decode()", command=command)
    assert (outcome.fault["scenario"], outcome.fault["where"]) == ("startup", where)


@pytest.mark.long
def test_a_host_read_in_a_capture(planted):
    command = f"{QWEN} --cuda-graph-backend-prefill disabled"
    outcome, where = planted(LAYER, "forward_batch.seq_lens.sum().item()", command=command)
    assert (outcome.fault["scenario"], outcome.fault["where"]) == ("startup", where)
    assert "operation not permitted when stream is capturing" in outcome.fault["message"]


@pytest.mark.long
def test_a_launcher_that_fails_after_its_ranks_have_started(planted):
    place = "srt/managers/tokenizer_manager.py", "self.init_tokenizer_and_processor()"
    outcome, _ = planted(place, "import time; time.sleep(20); raise OSError('no processor')")
    assert outcome.status == 2 and "OSError: no processor" in outcome.err, str(outcome)


@pytest.mark.long
def test_an_error_in_the_warmup_request_is_placed(planted):
    place = "srt/managers/tokenizer_manager.py", "obj.normalize_batch_and_arguments()"
    outcome, where = planted(place, "raise KeyError('no image token')", command=f"--stock {EAGER}")
    (unknown,) = outcome.report["unknowns"]
    assert (outcome.status, unknown["kind"], unknown["where"]) == (3, "request", where), str(outcome)
    assert "warmup failed, after KeyError: 'no image token'" in unknown["message"]


@pytest.mark.long
def test_attention_that_was_planned_on_a_made_up_value_is_unknown(planted, plant):
    backend = "srt/layers/attention/flashattention_backend.py"
    read = "self.longest = int(torch.empty(1 << 24, device='cuda').argmax())"
    plant("0.5.21", backend, "seqlens_in_batch = forward_batch.seq_lens", read)
    outcome, _ = planted((backend, "extend_lse = None"), "assert self.longest")
    assert outcome.status == 3 and "does not compute" in outcome.report["unknowns"][0]["message"], str(
        outcome
    )


def test_what_the_simulation_cannot_vouch_for_is_named(planted):
    lines = (
        "import sgl_kernel",
        "torch.ops.sgl_kernel.rmsnorm(torch.empty(forward_batch.batch_size, 8, device='cuda'))",
        "try: sgl_kernel.ggml_moe_get_block_size(1) + 1",
        "except Exception: pass",
    )
    outcome, _ = planted(IDLE_STEP, *lines)
    report = outcome.report
    assert (outcome.status, report["verdict"], report["faults"]) == (3, "unknown", []), str(outcome)
    assert "sgl_kernel.ggml_moe_get_block_size" in report["unknowns"][0]["message"]
    assert [(each["kernel"], each["ranks"]) for each in report["unproven"]] == [
        ("sgl_kernel.rmsnorm", [0, 1])
    ]


@pytest.mark.long
def test_a_hook_whose_target_is_gone_leaves_the_verdict_unknown(check, plant):
    root, _ = plant("0.5.21", *IDLE_STEP, "pass")
    for file in (root / "sglang/srt").rglob("*.py"):
        if "can_replay_locally" in (text := file.read_text()):
            file.unlink()
            file.write_text(text.replace("can_replay_locally", "may_replay"))
    outcome = check("--sglang", root, QWEN)
    assert outcome.status == 3, str(outcome)
    (lost,) = [each for each in outcome.report["unknowns"] if each["kind"] == "hook"]
    assert "PrefillCudaGraphRunner.can_replay_locally" in lost["message"]
