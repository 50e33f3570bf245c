"""Other models and features. The commands that fail without a patch are in test_pairs.py."""

import re

import pytest
from small_servers import EAGLE, SEEDLESS, model_arguments

DP2 = "-- --tp 2 --attn-dp-size 2"
EAGER = f"{DP2} --cuda-graph-backend-decode disabled"
PADDED = "--tp 4 --attn-dp-size 2 --cuda-graph-backend-decode disabled"
long = pytest.mark.long


@long
@pytest.mark.parametrize(
    ("preset", "patches", "kind"),
    [
        ("qwen3-30b-a3b", "attention-pad-rows", "unwritten-rows"),
        ("v4.1-flash", "mhc-combine,dsv4-empty-step", "zero-grid"),
    ],
)
def test_a_warning_goes_away_with_its_patches(check, preset, patches, kind):
    def kinds(**settings):
        report = check(f"--sglang 1.0.1 --preset {preset}", EAGER, **settings).passed
        return {each["kind"] for each in report["warnings"]}

    assert kind in kinds(SGLANG_GUARDS_DISABLE=patches) - kinds()


@long
def test_a_padded_draft_step_whose_top_k_is_not_fused(check):
    assert check("--sglang 1.0.1 --gpu b200 --preset v3.2 --", PADDED, EAGLE, SGLANG_DSA_FUSE_TOPK="0").passed


@long
def test_a_hybrid_model_verifies_on_its_idle_ranks(check, tmp_path):
    model = model_arguments("nemotron-mtp", tmp_path)
    report = check("--sglang 1.0.1", *model, "--tp 2 --attn-dp-size 2", EAGLE).passed
    assert all("idle-as-verify" in shapes["no-graph"] for shapes in report["ranks"].values())


@long
@pytest.mark.parametrize("version", ["0.5.21", "1.0.1"])
def test_v4_captures_its_draft_models_graphs(check, version):
    assert check(f"--sglang {version} --preset v4-flash", DP2, EAGLE).passed


@long
def test_a_release_that_has_no_patches_and_other_pins(check):
    assert check("--sglang 0.5.19 --preset qwen3-30b-a3b", DP2).passed["patches"] == []


@long
def test_expert_rebalancing_and_a_rank_that_deep_ep_sends_nothing(check):
    options = "--moe-a2a-backend deepep --deepep-mode normal --enable-eplb --ep-num-redundant-experts 8"
    report = check("--sglang 1.0.1 --preset qwen3-30b-a3b", DP2, options).passed
    assert {(each["kind"], each["scenario"]) for each in report["warnings"]} == {("zero-grid", "edges")}


@long
def test_a_backend_whose_kernel_the_card_lacks(check, dense_mla):
    command = f"--no-shrink -- --model-path {dense_mla} --tp 2 --attn-dp-size 2 --attention-backend flashmla"
    assert "only supported on SM90a" in check("--sglang 1.0.1 --gpu b200", command).fault["message"]


@long
def test_every_graph_on_request(check, tmp_path):
    options = "--cuda-graph-bs-decode 1 2 4 --cuda-graph-backend-prefill disabled"
    assert check("--sglang 1.0.1 --preset qwen3-30b-a3b --all-graphs --logs", tmp_path, DP2, options).passed
    captures = re.findall(r"Capture .* bs=(\[.*?\])", (tmp_path / "checked-server.log").read_text())
    assert set(captures) == {"[1, 2, 4]"}


@long
def test_a_draft_without_its_seed_on_the_newest_release(check):
    assert check("--sglang 1.0.1 --preset v3.2", DP2, EAGLE, SEEDLESS).passed


@long
def test_the_warmup_pads_every_idle_rank_above_dp2(check, tmp_path):
    layout = "-- --tp 4 --attn-dp-size 4 --disable-cuda-graph"
    report = check("--sglang 1.0.1 --preset qwen3-30b-a3b --logs", tmp_path, layout).passed
    assert all({"idle", "padded-idle"} <= set(shapes["warmup"]) for shapes in report["ranks"].values())
    assert "all 4 DP ranks have idled beside half of them" in (tmp_path / "checked-server.log").read_text()


@long
@pytest.mark.parametrize(
    ("preset", "options"), [("v3.2", EAGLE), ("v4.1-flash", "--speculative-algorithm DSPARK")]
)
def test_speculation_with_the_dp_lm_head(check, preset, options):
    report = check("--sglang 1.0.1 --preset", preset, DP2, options, "--enable-dp-lm-head").passed
    assert {"target-verify", "idle-in-graph"} <= set(report["ranks"]["0"]["lone-odd"])
