"""Prefill and decode servers on one card, against the same random model on one rank."""

import pytest

pytestmark = pytest.mark.usefixtures("hopper")

TRITON = "--moe-runner-backend triton --attention-backend triton --sampling-backend pytorch"
TRITON += " --fp8-gemm-backend triton --grammar-backend none"
QWEN, DP2 = "--on gpu --no-shrink --preset qwen3-30b-a3b", "--tp 2 --attn-dp-size 2"
PREFILL, DECODE = (
    f"{TRITON} --cuda-graph-backend-prefill disabled --disaggregation-mode {role}"
    for role in ("prefill", "decode")
)
NIXL = "--disaggregation-transfer-backend nixl"


def matches(report):
    print(report["peer"], report["reference"], report["logprob_difference"], report["not_run"])
    assert report["reference"]["logprob_difference"] <= report["reference"]["tolerance"]
    return "KV transfer" in report["features"]


def test_the_check_carries_mooncakes_transfers(check):
    report = check("--sglang 0.5.21", QWEN, "--", DP2, "--ep 2", DECODE).passed
    assert matches(report) and report["not_run"] == ["the transfer library"]


def test_nixl_carries_its_own(check):
    pytest.importorskip("nixl")
    report = check("--sglang 0.5.21", QWEN, "--", DP2, "--ep 2", DECODE, NIXL).passed
    assert matches(report) and report["not_run"] == []


def test_heads_are_gathered_from_two_ranks(check, tmp_path):
    (script := tmp_path / "pair.sh").write_text(
        f"sglang serve --tp 2 --ep 2 {PREFILL} &\nsglang serve {DECODE} --port 30001\n"
    )
    outcome = check("--sglang 0.5.21", QWEN, "--from", script)
    assert outcome.status == 0, str(outcome)
    assert all(map(matches, outcome.report["servers"]))


def test_a_recompute_on_another_rank(check):
    serve = f"--sglang 0.5.21 {QWEN} -- {DP2} --ep 2 {PREFILL} {NIXL} --load-balance-method total_tokens"
    assert check("--stock", serve).fault["patch"] == "recompute-rank"
    assert matches(check(serve).passed)


def test_layers_that_are_registered_in_reverse_show_in_the_values(check, plant):
    pytest.importorskip("nixl")  # Where the check carries the cache, it sees that at the transfer.
    anchor = "kv_args.kv_data_ptrs = kv_data_ptrs"
    root, _ = plant("0.5.21", "srt/disaggregation/decode.py", anchor, "kv_data_ptrs = kv_data_ptrs[::-1]")
    fault = check("--sglang", root, QWEN, "--", "--tp 1", DECODE, NIXL).fault
    print(fault["message"])
    assert fault["kind"] == "reference"
