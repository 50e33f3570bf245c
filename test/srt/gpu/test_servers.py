"""Real servers of cut-down models, on SGLang 0.5.21 where it has the fault. One card is enough."""

import copy
import json
import time

import pytest
from sglang_guards.launch.model.presets import PRESETS
from small_servers import EAGLE

pytestmark = pytest.mark.usefixtures("hopper")

ON_GPU = "--sglang 0.5.21 --on gpu"
# FlashInfer's FP4 experts take far too long to compile for a test.
LIGHT = "SGLANG_DSV4_FP4_EXPERTS=0 --moe-runner-backend triton --mm-attention-backend sdpa"
DP2 = f"{LIGHT} --tp 2 --ep 2 --attn-dp-size 2"
PADDED = f"{LIGHT} --tp 4 --ep 4 --attn-dp-size 2"
TRITON = "--moe-runner-backend triton --attention-backend triton --sampling-backend pytorch"
FLASHINFER = "--attention-backend flashinfer --tp 4 --ep 4 --attn-dp-size 2"
FLASHINFER += " --moe-runner-backend triton --fp8-gemm-backend triton --sampling-backend pytorch"
# By patch: the check's options, the serve arguments and the ranks that fail without it.
FAULTS = {
    "nemotron-padded-idle": (f"{ON_GPU} --preset nemotron-3-nano", f"{TRITON} --tp 2 --attn-dp-size 2", [1]),
    "verify-padding": (f"{ON_GPU} --preset v4-flash", f"{PADDED} {EAGLE}", [0, 1, 2, 3]),
    "moe-fine-blocks": (
        "--sglang 1.0.1 --on gpu --preset qwen3-30b-a3b",
        f"{TRITON} --fp8-gemm-backend triton --tp 4 --attn-dp-size 2",
        [0, 1, 2, 3],
    ),
    "flashinfer-padding": (f"{ON_GPU} --preset qwen3-30b-a3b", FLASHINFER, [0, 1]),
    "overlap-verify": (
        "--sglang 1.0.1 --on gpu --preset v4-flash",
        f"{DP2} {EAGLE} --enable-two-batch-overlap",
        [0, 1],
    ),
}
# By patch: the release and the layout. A stock server has several of these faults, so each is seen alone.
DSA_FAULTS = {
    "dsa-idle-draft": ("0.5.20", "--tp 2 --ep 2 --attn-dp-size 2"),
    "dsa-draft-lengths": ("0.5.21", "--tp 2 --ep 2 --attn-dp-size 2"),
    "dsa-fa3-padding": ("0.5.21", "--tp 4 --ep 4 --attn-dp-size 2"),
}


@pytest.fixture
def run(check, tmp_path):
    return lambda options, *serve_args: check(options, "--logs", tmp_path, "--", *serve_args)


def assert_served(outcome):
    assert outcome.passed["logprob_difference"] <= outcome.report["tolerance"]
    assert outcome.report["patches"] and "PASS on real" in outcome.out


def test_sinkhorn_stock(run):
    fault = run(f"{ON_GPU} --stock --regress sinkhorn", DP2).fault
    assert (fault["kind"], fault["ranks"], fault["patch"]) == ("zero-grid", [1], "mhc-sinkhorn")


def test_sinkhorn_patched(run, monkeypatch):
    monkeypatch.setenv("SGLANG_GUARDS_DISABLE", "dsv4-empty-step")  # It would keep the rank from the kernel.
    assert_served(run(f"{ON_GPU} --regress sinkhorn", DP2))


def test_the_model_needs_no_guard_in_its_kernels(run, monkeypatch):
    monkeypatch.setenv("SGLANG_GUARDS_DISABLE", "mhc,runner")
    outcome = run(f"{ON_GPU} --regress sinkhorn", DP2)
    assert_served(outcome)
    assert "zero-grid" not in {warning["kind"] for warning in outcome.report["warnings"]}


def test_engram_stock(run):
    fault = run(f"{ON_GPU} --stock", DP2).fault
    assert (fault["ranks"], fault["patch"]) == ([1], "dsv4-engram-idle")


def test_padding_stock(run, tmp_path):
    config = copy.deepcopy(PRESETS["v4.1-flash"])
    # Engram's fault would come first.
    config["text_config"].update(engram_layer_ids=[], engram_num_embeddings=[])
    (model := tmp_path / "no-engram.json").write_text(json.dumps(config))
    fault = run(f"{ON_GPU} --stock", "CUDA_LAUNCH_BLOCKING=1", PADDED, "--model-path", model).fault
    assert (fault["ranks"], fault["patch"]) == ([0, 1], "dsv4-low-ratio-padding")


def test_padding_and_engram_patched(run):
    assert_served(run(ON_GPU, PADDED))


@pytest.mark.parametrize("patch", FAULTS)
def test_the_fault_shows_without_its_patch(run, patch):
    options, serve_args, ranks = FAULTS[patch]
    fault = run(f"{options} --stock", serve_args).fault
    assert (fault["patch"], fault["ranks"]) == (patch, ranks)


@pytest.mark.parametrize("patch", FAULTS)
def test_the_patch_mends_it(run, patch):
    assert_served(run(*FAULTS[patch][:2]))


@pytest.mark.parametrize("patch", DSA_FAULTS)
def test_a_dsa_draft_fails_without_its_patch_and_is_served_with_it(run, patch):
    release, layout = DSA_FAULTS[patch]
    options = f"--sglang {release} --on gpu --preset v3.2"
    serve_args = f"{layout} {EAGLE} --moe-runner-backend triton --sampling-backend pytorch"
    fault = run(options, f"SGLANG_GUARDS_DISABLE={patch}", serve_args).fault
    print(fault["ranks"], fault["where"], fault["message"])
    assert fault["patch"] == patch
    assert_served(run(options, serve_args))


def test_a_hybrid_rank_gives_the_same_values_beside_a_prefill(run):
    options, serve_args = (
        "--sglang 0.5.20 --on gpu --preset nemotron-3-nano",
        f"{TRITON} --tp 4 --attn-dp-size 4",
    )
    assert run(f"{options} --stock", serve_args).fault["patch"] == "hybrid-decode-padding"
    outcome = run(options, serve_args)
    assert_served(outcome)
    assert "decode-beside-prefill" in outcome.report["ranks"]["0"]["mixed"]


def test_flashinfers_mla_stock(run, dense_mla):
    fault = run(f"{ON_GPU} --stock", FLASHINFER, "--model-path", dense_mla).fault
    assert (fault["patch"], fault["ranks"]) == ("flashinfer-mla-padding", [0, 1])


@pytest.mark.parametrize("speculation", ["", EAGLE], ids=["plain", "eagle"])
def test_flashinfers_mla_patched(run, dense_mla, speculation):
    assert_served(run(ON_GPU, FLASHINFER, speculation, "--model-path", dense_mla))


def test_leaking_pad_rows_change_the_values(run, plant):
    root, _ = plant(
        "0.5.21",
        "srt/model_executor/runner/eager_runner.py",
        "        mode = forward_batch.forward_mode",
        "if forward_batch.forward_mode.is_decode():",
        "    real = forward_batch._original_batch_size",
        "    if real < len(forward_batch.input_ids):",
        "        forward_batch.input_ids[real - 1] = forward_batch.input_ids[real]",
    )
    outcome = run(f"--sglang {root} --on gpu", PADDED)
    assert outcome.status == 1, str(outcome)
    assert {fault["kind"] for fault in outcome.report["faults"]} == {"values"}


def test_a_leak_too_faint_for_the_tolerance_shows_with_nan(run, plant):
    root, _ = plant(
        "0.5.21",
        "srt/models/qwen3_moe.py",
        "hidden_states = self.attn_boundary.finish(hidden_states, forward_batch)",
        "hidden_states += 0 * hidden_states.sum(0)",
    )
    serve_args = f"{TRITON} --fp8-gemm-backend triton --tp 2 --attn-dp-size 2"
    outcome = run(f"--sglang {root} --on gpu --preset qwen3-30b-a3b", serve_args)
    assert outcome.status == 1, str(outcome)
    assert "nan-padding" in {fault["scenario"] for fault in outcome.report["faults"]}


@pytest.mark.parametrize("stock", [True, False], ids=["stock", "patched"])
def test_a_live_server(serve, check, stock):
    serve_args = [*DP2.split(), "--skip-server-warmup"]
    server, url = serve(sglang="0.5.21", on="gpu", stock=stock, serve_args=serve_args)
    outcome = check("--on", url)
    if stock:
        assert (outcome.fault["kind"], outcome.report["patches"]) == ("exit", [])
        time.sleep(2)
        assert server.exit_status() is not None
    else:
        assert outcome.status == 0, str(outcome)
        assert "dsv4-engram-idle" in outcome.report["patches"]
