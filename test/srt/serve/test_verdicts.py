"""DeepSeek-V4 and V4.1 servers on simulated GPUs, at the smallest layout that shows each result."""

import re
from pathlib import Path

import pytest
from sglang_guards.common import releases

DP2 = "-- --tp 2 --dp-size 2 --enable-dp-attention"
HOPPER = (
    f"{DP2} --ep-size 2 --mem-fraction-static 0.8 --attention-backend dsv4"
    " --moe-runner-backend flashinfer_mxfp4 --max-running-requests 256 --cuda-graph-max-bs-decode 64"
)
PADDED = "-- --tp 4 --attn-dp-size 2"
long = pytest.mark.long


def source_line(version, where):
    path, line = where.split(":")
    return (releases.locate(version) / "sglang" / path).read_text().splitlines()[int(line) - 1]


def test_the_sinkhorn_regression_kills_idle_hopper_ranks(check):
    outcome = check("--sglang 0.5.23 --gpu h200 --stock --regress sinkhorn", HOPPER)
    fault = outcome.fault
    assert (fault["kind"], fault["ranks"], fault["scenario"]) == ("zero-grid", [1], "warmup")
    assert "hc_split_sinkhorn_kernel" in fault["message"] and "grid (0,1,1)" in fault["message"]
    assert "kernel(" in source_line("0.5.23", fault["where"])
    assert fault["source"] == source_line("0.5.23", fault["where"]).strip() and fault["source"] in outcome.out
    assert fault["steps"] == {"1": ["idle"]} and "rank 1: idle on an empty batch" in outcome.out
    assert f"The patch {fault['patch']} mends this" in outcome.out and "sinkhorn" in fault["patch"]
    assert outcome.report["patches"] == []


def test_the_patches_survive_the_sinkhorn_regression(check, tmp_path):
    options = "--sglang 0.5.23 --gpu h200 --regress sinkhorn --verbose --logs"
    # The model's own early-outs would keep the rank from the kernel.
    outcome = check(options, tmp_path, HOPPER, SGLANG_GUARDS_DISABLE="dsv4-empty-step")
    assert outcome.passed["warnings"] == []
    assert outcome.report["requests"].keys() >= {"chunked", "image", "no-graph", "lengths"}
    for scenarios in outcome.report["ranks"].values():
        assert {"idle", "idle-in-graph"} <= set(scenarios["warmup"])
        assert {"idle", "padded-idle"} <= set(scenarios["no-graph"])
    assert "decode-beside-prefill" in outcome.report["ranks"]["0"]["mixed"]
    assert outcome.out.startswith("PASS on simulated NVIDIA H200")
    for noted in ("--mem-fraction-static", "--all-graphs"):
        assert noted in outcome.out
    assert max(map(len, (outcome.out + outcome.err).splitlines())) <= 100
    buckets = re.findall(r"tail graph: captured (\d+) rows", (tmp_path / "checked-server.log").read_text())
    assert set(buckets) == {"1024", "2048"}


@long
def test_blackwell_never_reaches_the_sinkhorn_kernel(check):
    assert check("--sglang 0.5.23 --gpu gb300 --stock --regress sinkhorn", DP2, "--ep-size 2").passed


@long
def test_stock_0_5_21_dies_at_dp4_once_half_of_the_ranks_decode(check):
    fault = check("--sglang 0.5.21 --stock -- --tp 4 --ep 4 --attn-dp-size 4").fault
    assert (fault["scenario"], fault["ranks"], fault["patch"]) == ("no-graph", [0, 2], "dsv4-engram-idle")


@long
def test_patched_0_5_21_serves_padded_prompts(check):
    report = check("--sglang 0.5.21", PADDED).passed
    assert list(report["ranks"]) == ["0", "1", "2", "3"]
    assert "padded-busy" in report["ranks"]["0"]["lone-odd"]
    # V4.1's experts are too narrow to be split four ways on Hopper, and that is said.
    (warning,) = report["warnings"]
    assert "added --ep-size 4" in warning["message"] and report["layout"] == "TP4/EP4/DP2"
    assert report["corrected_command"].endswith(" --ep-size 4") and "--ep-size 4" in report["corrections"][-1]


@long
def test_exact_offers_the_expert_layout_that_starts(check):
    command = "NCCL_DEBUG=WARN sglang serve --tp 4 --dp 2 --enable-dp-attention"
    outcome = check("--sglang 0.5.21 --exact --", Path(command))  # As one word.
    assert outcome.status == 2, str(outcome)
    assert outcome.err.endswith(f"Corrected, it is: {command} --ep-size 4\n")


@long
@pytest.mark.parametrize("gpu", ["b200", "h200"])
@pytest.mark.parametrize("preset", ["v4-flash", "v4.1-flash"])
def test_1_0_1_passes_and_keeps_its_full_graphs(check, preset, gpu):
    report = check("--sglang 1.0.1 --preset", preset, "--gpu", gpu, DP2).passed
    assert (report["graphs"]["decode"], report["warnings"]) == ("full", [])
    assert "lengths-eager" in report["requests"]


@long
def test_a_server_without_dp_attention_passes(check):
    # Without overlap, a scheduler that has nothing to do keeps calling a collective.
    outcome = check(
        "--sglang 1.0.1 --preset v3.2 -- --tp 2 --api-key secret --disable-overlap-schedule",
        "--admin-api-key other-secret",
    )
    assert outcome.passed["layout"] == "TP2 without DP attention"
    assert "secret" not in outcome.out + outcome.err


@long
def test_a_graph_that_outgrows_deepeps_buffer_gets_advice_that_mends_it(check):
    command = "--sglang 1.0.1 --preset v3.2 -- --tp 2 --attn-dp-size 2 --moe-a2a-backend deepep"
    outcome = check(command)
    assert "num_max_dispatch_tokens_per_rank" in outcome.fault["message"]
    assert "Lower --cuda-graph-max-bs-decode" in outcome.fault["advice"] and "Report it" not in outcome.out
    assert check(command, "--cuda-graph-max-bs-decode 128 --max-running-requests 256").passed
