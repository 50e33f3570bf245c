"""Features that stay unused until the traffic asks for them."""

import pytest

pytestmark = pytest.mark.long

QWEN = "--no-shrink --preset qwen3-30b-a3b"
DP2 = "-- --tp 2 --dp-size 2 --enable-dp-attention"
LORA = "--max-lora-rank 16 --lora-backend triton --moe-runner-backend triton --lora-target-modules"
EPLB = "--ep 2 --enable-eplb --ep-num-redundant-experts 8"
UPDATER = "srt/managers/scheduler_components/weight_updater.py"


def assert_ran(report, *features):
    assert report["not_run"] == [] and {*features} <= {*report["features"]}, report["notes"]


def test_routing_buffers_that_are_sized_for_one_ranks_batch(check):
    """https://github.com/sgl-project/sglang/issues/31525"""
    serve = f"{DP2} --enable-lora {LORA} gate_up_proj down_proj --cuda-graph-backend-prefill disabled"
    assert (
        "the buffer sorted_token_ids_lora" in check("--sglang 0.5.20 --stock", QWEN, serve).fault["message"]
    )


def test_adapters_whose_files_are_elsewhere(check):
    paths = [f'{{"lora_name":"{name}","lora_path":"/absent","pinned":true}}' for name in "abc"]
    report = check("--sglang 0.5.22", QWEN, DP2, f"{LORA} all --lora-paths", *paths).passed
    assert_ran(report, "LoRA adapters")
    for scenario in ("adapters", "adapters-eager"):
        assert all(any("idle" in shape for shape in rank[scenario]) for rank in report["ranks"].values())


def test_unpinned_adapters_are_sglangs_to_refuse(check):
    outcome = check("--sglang 1.0.1", QWEN, DP2, f"{LORA} o_proj --lora-paths a=/absent")
    assert outcome.status == 2 and "requires pinned adapters" in outcome.err, str(outcome)


@pytest.mark.parametrize("version", ["0.5.20", "1.0.1"])
def test_a_server_goes_on_after_a_rebalance_a_release_and_an_update(check, version):
    serve = f"{DP2} {EPLB} --enable-memory-saver --api-key plain-key --admin-api-key admin-key"
    serve += " --cuda-graph-backend-prefill disabled"
    report = check("--sglang", version, QWEN, serve, SGLANG_MEMORY_SAVER_CUDA_GRAPH="1").passed
    assert_ran(report, "EPLB's rebalancing", "the memory saver", "weight updates")


def test_a_decode_server_and_its_plain_peer(check):
    serve = f"{DP2} --disaggregation-mode decode --enable-memory-saver --enable-lora {LORA} o_proj"
    report = check("--sglang 1.0.1", QWEN, serve).passed
    assert_ran(report, "KV transfer", "LoRA adapters", "the memory saver", "weight updates")


def test_an_idle_rank_that_does_not_count_its_pass_misses_the_rebalance(check, plant):
    place = "srt/model_executor/model_runner.py", "self.eplb_manager.on_forward_pass_end()"
    root, _ = plant("1.0.1", *place, "if forward_batch.forward_mode.is_idle(): return output")
    outcome = check("--sglang", root, QWEN, DP2, EPLB)
    assert outcome.status == 1 and outcome.report["faults"][0]["scenario"] == "rebalance", str(outcome)


def test_a_write_to_released_memory(check, plant):
    write = "self.tp_worker.model_runner.req_to_token_pool.req_to_token.zero_()"
    root, _ = plant("1.0.1", UPDATER, "self.offload_tags.add(GPU_MEMORY_TYPE_KV_CACHE)", write)
    outcome = check("--sglang", root, QWEN, DP2, "--enable-memory-saver")
    assert "has released kv_cache" in outcome.fault["message"], str(outcome)
    assert outcome.report["reproducer"]["rounds"][-1]["after"] == ["release", "update"]
