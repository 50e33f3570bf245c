"""Real SGLang servers on simulated GPUs, at the smallest layout that shows each result."""

import pytest
from sglang_guards import releases

DP2 = "-- --tp 2 --dp-size 2 --enable-dp-attention"
HOPPER = (
    f"{DP2} --ep-size 2 --mem-fraction-static 0.8 --attention-backend dsv4"
    " --moe-runner-backend flashinfer_mxfp4 --max-running-requests 256 --cuda-graph-max-bs-decode 64"
)
PADDED = "-- --tp 4 --attn-dp-size 2"


def assert_passed(outcome):
    assert outcome.status == 0, outcome
    report = outcome.report
    assert (report["format"], report["verdict"], report["faults"]) == (1, "pass", [])
    assert report["requests"] == {"lone-odd": 2, "lone-even": 2, "burst": 16}


def source_line(version, where):
    path, line = where.split(":")
    return (releases.locate(version) / "sglang" / path).read_text().splitlines()[int(line) - 1]


def test_the_sinkhorn_regression_kills_idle_hopper_ranks(check):
    outcome = check("--sglang 0.5.23 --gpu h200 --stock --regress sinkhorn", HOPPER)
    fault = outcome.fault
    assert (fault["kind"], fault["ranks"], fault["scenario"]) == ("zero-grid", [1], "warmup")
    assert "hc_split_sinkhorn_kernel" in fault["message"] and "grid (0,1,1)" in fault["message"]
    assert "kernel(" in source_line("0.5.23", fault["where"])
    assert f"The patch {fault['patch']} mends this" in outcome.out and "sinkhorn" in fault["patch"]
    assert outcome.report["patches"] == []


def test_the_patches_survive_the_sinkhorn_regression(check):
    outcome = check("--sglang 0.5.23 --gpu h200 --regress sinkhorn", HOPPER)
    assert_passed(outcome)
    assert outcome.report["warnings"] == []
    for scenarios in outcome.report["ranks"].values():
        assert {"idle", "padded-idle"} <= set(scenarios["warmup"])
    for noted in ("--cuda-graph-max-bs-decode", "--mem-fraction-static", "ran eagerly"):
        assert noted in outcome.out
    assert "PASS on simulated NVIDIA H200" in outcome.out


def test_blackwell_never_reaches_the_sinkhorn_kernel(check):
    assert_passed(check("--sglang 0.5.23 --gpu gb300 --stock --regress sinkhorn", DP2, "--ep-size 2"))


def test_stock_0_5_21_dies(check):
    fault = check("--sglang 0.5.21 --stock", DP2).fault
    assert (fault["kind"], fault["ranks"], fault["patch"]) == ("exception", [1], "dsv4-engram-idle")


def test_stock_0_5_21_dies_at_dp4_once_half_of_the_ranks_decode(check):
    fault = check("--sglang 0.5.21 --stock -- --tp 4 --ep 4 --attn-dp-size 4").fault
    assert (fault["scenario"], fault["ranks"], fault["patch"]) == ("half-idle", [0, 2], "dsv4-engram-idle")


def test_0_5_21_dies_on_a_padded_prompt_without_that_patch(check):
    fault = check("--sglang 0.5.21", SGLANG_GUARDS_DISABLE="dsv4-low-ratio-padding").fault
    assert (fault["ranks"], fault["patch"]) == ([0, 1], "dsv4-low-ratio-padding")


def test_patched_0_5_21_serves_padded_prompts(check):
    outcome = check("--sglang 0.5.21", PADDED)
    assert_passed(outcome)
    assert list(outcome.report["ranks"]) == ["0", "1", "2", "3"]
    # V4.1's experts are too narrow to be split four ways on Hopper, and that is said.
    (warning,) = outcome.report["warnings"]
    assert "added --ep-size 4" in warning["message"] and outcome.report["layout"] == "TP4/EP4/DP2"


def test_v4_passes(check, release):
    # Without overlap, a scheduler that has nothing to do keeps calling a collective.
    extra = ["--disable-overlap-schedule"] * (release.version == "0.5.21")
    assert_passed(check("--sglang", release.version, "--preset v4-flash", DP2, *extra))


@pytest.mark.parametrize("version", ["0.5.22", "1.0.1"])  # The tests above cover the other two.
def test_v41_passes(check, version):
    outcome = check("--sglang", version, DP2)
    assert_passed(outcome)
    assert outcome.report["warnings"] == []


def test_a_server_without_dp_attention_passes(check):
    outcome = check("--sglang 1.0.1 -- --tp 2 --api-key secret")
    assert_passed(outcome)
    assert outcome.report["layout"] == "TP2 without DP attention"
    assert "secret" not in outcome.out + outcome.err
