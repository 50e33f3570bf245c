"""Prefill and decode servers, each in its role beside a peer."""

import re

import pytest
from sglang_guards.check.report import earlier
from small_servers import EAGLE

long = pytest.mark.long

QWEN, DP2 = "--no-shrink --preset qwen3-30b-a3b", "--tp 2 --attn-dp-size 2"
PREFILL, DECODE = "--disaggregation-mode prefill", "--disaggregation-mode decode"
NIXL = "--disaggregation-transfer-backend nixl"
WRITE = (
    "srt/distributed/device_communicators/mooncake_transfer_engine.py",
    "self.engine.batch_transfer_sync_write(",
)
OF_THE_CACHE = "if len(set(lengths)) == 1:"  # The records beside it have various sizes.


def phases(report):
    return {shape for cells in report["ranks"].values() for shapes in cells.values() for shape in shapes}


@long
def test_a_decode_server_alone_gets_a_plain_prefill_server(check, tmp_path):
    report = check("--sglang 1.0.1", QWEN, "--logs", tmp_path, "--", DP2, DECODE, NIXL).passed
    assert earlier.is_result(tmp_path / "trace.tar.gz")  # Or the next check would refuse this folder.
    assert report["peer"].startswith("a plain prefill server") and "KV transfer" in report["features"]
    assert "prefill" not in phases(report) and report["not_run"] == []


@long
def test_a_prefill_server_never_decodes(check):
    report = check("--sglang 1.0.1 --no-shrink --preset v3.2 --", DP2, PREFILL, EAGLE).passed
    assert report["peer"].startswith("a plain decode server") and "KV transfer" in report["features"]
    assert not {"decode", "target-verify"} & phases(report)


@long
def test_recurrent_states_travel_too(check):
    report = check("--sglang 0.5.21 --no-shrink --preset nemotron-3-nano --", DP2, DECODE, NIXL).passed
    assert "KV transfer" in report["features"]


@long
def test_a_deployments_two_halves_meet_though_their_attention_tp_differs(check, tmp_path):
    (script := tmp_path / "pair.sh").write_text(
        f"sglang serve --model-path m --tp 2 {PREFILL} &\n"
        f"sglang serve --model-path m {DP2} {DECODE} --port 30001\n"
    )
    outcome = check("--sglang 0.5.20", QWEN, "--from", script)
    assert outcome.status == 0, str(outcome)
    assert [each["peer"] for each in outcome.report["servers"]] == [
        "the deployment's decode server, TP2/DP2",
        "the deployment's prefill server, TP2 without DP attention",
    ]


@long
def test_a_recompute_on_another_rank_is_a_fault_that_a_patch_mends(check):
    """https://github.com/sgl-project/sglang/issues/40730"""
    serve = f"--sglang 1.0.1 {QWEN} -- {DP2} {PREFILL} --load-balance-method total_tokens"
    fault = check("--stock", serve).fault
    assert (fault["kind"], fault["scenario"], fault["patch"]) == ("transfer", "recomputed", "recompute-rank")
    assert re.search("prefill server's DP rank 0, .* from DP rank 1", fault["message"])
    requests = check(serve).passed["requests"]
    assert (requests["interrupted"], requests["recomputed"]) == (4, 2)


@long
def test_a_recompute_finds_node_0_though_another_node_registers_first(check, plant, small_llama):
    late = "time.sleep(3 * (self.pp_rank == 0))"
    root, _ = plant(
        "1.0.1", "srt/disaggregation/common/conn.py", 'url = f"{bootstrap_na.to_url()}/route"', late
    )
    serve = f"--pp-size 2 --nnodes 2 --disable-cuda-graph {PREFILL} --model-path"
    assert check("--sglang", root, "--no-shrink --", serve, small_llama).passed["requests"]["recomputed"] == 1


PLANTS = {
    "past-its-buffer": (
        "peer_buffer_addresses = [each + (1 << 40) for each in peer_buffer_addresses]",
        "a transfer writes .* registered buffer",
    ),
    "another-layer": (
        "peer_buffer_addresses = peer_buffer_addresses[::-1]",
        r"copies layer \d's (keys|values) into layer \d's",
    ),
    "a-page-short": (
        "lengths = [each - 1024 for each in lengths]",
        r"page 9 of its 9 in buffer \d of the KV cache got 0 of 1024",
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[long] * (name != "a-page-short")) for name in PLANTS]
)
def test_a_planted_fault_in_a_transfer(check, plant, name):
    line, words = PLANTS[name]
    root, _ = plant("1.0.1", *WRITE, f"{OF_THE_CACHE} {line}")
    outcome = check("--sglang", root, QWEN, "--", "--tp 1", DECODE)
    assert outcome.status == 1, str(outcome)
    fault = outcome.report["faults"][0]
    assert fault["kind"] == "transfer" and re.search(words, fault["message"]) and fault["where"]


@pytest.fixture
def unlike_halves(check, small_llama, tmp_path):
    """Two stages fill a decode server that has two ranks for each KV head."""

    def run(sglang, flags=""):
        (script := tmp_path / "pair.sh").write_text(
            f"sglang serve --pp-size 2 {PREFILL} &\nsglang serve --tp 4 {DECODE} --port 30001\n"
        )
        serve = f"-- --disable-cuda-graph {flags} --model-path"
        return check("--sglang", sglang, "--no-shrink --from", script, serve, small_llama)

    return run


@long
@pytest.mark.parametrize("flags", ["", NIXL])
def test_stages_fill_ranks_that_share_a_head(unlike_halves, flags):
    outcome = unlike_halves("1.0.1", flags)
    assert outcome.status == 0, str(outcome)


# https://github.com/sgl-project/sglang/pull/37175, /pull/30997 and /pull/31968 were of these kinds.
UNLIKE_PLANTS = {
    "another-stages-layer": (
        ("common/conn.py", "num_kv_layers = len(src_kv_ptrs) // 2", "start_layer = 0"),
        "",
        "copies layer 1's keys into layer 0's keys",
    ),
    "another-head": (
        (
            "mooncake/conn.py",
            "src_head_slice_offset = src_head_start_offset * bytes_per_head_slice_to_send",
            "src_head_start_offset = dst_tp_rank % total_kv_heads",
        ),
        "",
        r"copies head \d of layer \d's \w+ to where head \d belongs",
    ),
    "a-head-for-each-rank": (
        ("nixl/conn.py", "num_groups = decode_tp_size // prefill_tp_size //", "dst_replication = 1"),
        NIXL,
        "AssertionError",
    ),
}


@long
@pytest.mark.parametrize("name", UNLIKE_PLANTS)
def test_a_planted_fault_between_unlike_halves(unlike_halves, plant, name):
    (path, *change), flags, words = UNLIKE_PLANTS[name]
    root, _ = plant("1.0.1", f"srt/disaggregation/{path}", *change)
    outcome = unlike_halves(root, flags)
    assert outcome.status == 1, str(outcome)
    for server in outcome.report["servers"]:
        assert re.search(words, server["faults"][0]["message"]), str(outcome)
