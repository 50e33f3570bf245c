"""Faults in other models and features: each command is the smallest that shows its fault."""

import json
import re

import pytest
from sglang_guards.launch.model.presets import PRESETS

DP2 = "-- --tp 2 --attn-dp-size 2"
EAGER = f"{DP2} --cuda-graph-backend-decode disabled"
PADDED = "-- --tp 4 --attn-dp-size 2 --cuda-graph-backend-decode disabled"
EAGLE = "--speculative-algorithm EAGLE --speculative-num-steps 2 --speculative-eagle-topk 1"
EAGLE += " --speculative-num-draft-tokens 3"
SEEDLESS = f"{EAGLE} --disaggregation-mode decode"
SEEDLESS += ' --json-model-override-args {"index_share_for_mtp_iteration":true}'
HYBRID = "--preset nemotron-3-nano -- --tp 4 --attn-dp-size 4 --cuda-graph-backend-prefill disabled"
MENDED = {
    "nemotron-padded-idle": f"--sglang 1.0.1 --preset nemotron-3-nano {EAGER}",
    "moe-padded-idle": f"--sglang 1.0.1 --preset qwen3-30b-a3b {EAGER}"
    " --moe-a2a-backend deepep --enable-two-batch-overlap",
    "moe-mxfp4-empty": f"--sglang 0.5.20 --preset v4-flash {EAGER}"
    " --moe-runner-backend flashinfer_mxfp4 --enable-two-batch-overlap",
    "moe-fine-blocks": "--sglang 1.0.1 --preset qwen3-30b-a3b -- --tp 4",
    "verify-padding": f"--sglang 1.0.1 --preset v4-flash {PADDED} {EAGLE}",
    "dsa-draft-padding": f"--sglang 1.0.1 --gpu b200 --preset v3.2 {PADDED} {EAGLE}",
    "dsa-fa3-padding": f"--sglang 1.0.1 --preset v3.2 {PADDED} {EAGLE}",
    "dsa-draft-lengths": f"--sglang 0.5.21 --preset v3.2 {EAGER} {EAGLE}",
    "dsa-idle-draft": f"--sglang 0.5.20 --preset v3.2 {EAGER} {EAGLE}",
    "logits-copy-bounds": f"--sglang 1.0.1 --preset v3.2 {DP2} {EAGLE}",
    "overlap-verify": f"--sglang 1.0.1 --preset v3.2 {EAGER} {EAGLE}"
    " --moe-a2a-backend deepep --enable-two-batch-overlap",
}
long = pytest.mark.long


@long
@pytest.mark.parametrize("patch", MENDED)
def test_the_fault_shows_without_its_patch(check, patch):
    assert check("--no-shrink", MENDED[patch], SGLANG_GUARDS_DISABLE=patch).fault["patch"] == patch


@pytest.mark.parametrize(
    "patch", [*list(MENDED)[:1], *(pytest.param(patch, marks=long) for patch in list(MENDED)[1:])]
)
def test_the_patch_mends_it(check, patch):
    report = check(MENDED[patch]).passed
    assert patch in report["patches"]
    assert ("empty-half" in report["ranks"]["0"]["lone-odd"]) == ("two-batch-overlap" in MENDED[patch])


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
    assert check(MENDED["dsa-draft-padding"], SGLANG_DSA_FUSE_TOPK="0").passed


FLASHINFER = "-- --attention-backend flashinfer --tp 4 --ep 4 --attn-dp-size 2 --disable-cuda-graph"


def test_flashinfer_refuses_a_padded_prompt(check):
    fault = check("--sglang 0.5.21 --stock --preset qwen3-30b-a3b", FLASHINFER).fault
    assert (fault["ranks"], fault["where"]) == ([0, 1], "srt/layers/attention/flashinfer_backend.py:1415")
    assert fault["patch"] == "flashinfer-padding" and "(10) does not match" in fault["message"]


@long
def test_flashinfer_serves_a_padded_prompt_once_patched(check):
    report = check("--sglang 0.5.21 --preset qwen3-30b-a3b", FLASHINFER).passed
    assert "padded-busy" in report["ranks"]["0"]["lone-odd"]


@long
@pytest.mark.parametrize(("release", "options"), [("0.5.21", ""), ("1.0.1", EAGLE)])
def test_so_does_its_mla(check, dense_mla, release, options):
    command = "--sglang", release, FLASHINFER, options, "--model-path", dense_mla
    assert check("--stock", *command).fault["patch"] == "flashinfer-mla-padding"
    assert check(*command).passed


@long
def test_a_hybrid_model_verifies_on_its_idle_ranks(check, tmp_path):
    config = PRESETS["nemotron-3-nano"] | {"num_nextn_predict_layers": 1, "mtp_hybrid_override_pattern": "*E"}
    (model := tmp_path / "with-draft.json").write_text(json.dumps(config))
    report = check("--sglang 1.0.1", DP2, EAGLE, "--model-path", model).passed
    assert all("idle-as-verify" in shapes["no-graph"] for shapes in report["ranks"].values())


@long
@pytest.mark.parametrize("version", ["0.5.21", "1.0.1"])
def test_v4_captures_its_draft_models_graphs(check, version):
    assert check(f"--sglang {version} --preset v4-flash", DP2, EAGLE).passed


@pytest.fixture
def qwen3_next(tmp_path):
    # The rest are SGLang's defaults for this model.
    config = {"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next", "dtype": "bfloat16"}
    config |= {"vocab_size": 151936, "hidden_size": 2048, "num_attention_heads": 16, "num_hidden_layers": 4}
    config |= {"full_attention_interval": 4, "num_nextn_predict_layers": 1}
    (model := tmp_path / "qwen3-next.json").write_text(json.dumps(config))
    return model


@long
def test_flashinfer_refuses_a_padded_draft_step(check, qwen3_next):
    command = "--sglang 1.0.1", FLASHINFER, EAGLE, "--disable-radix-cache --model-path", qwen3_next
    assert check(*command, SGLANG_GUARDS_DISABLE="flashinfer-padding").fault["patch"] == "flashinfer-padding"
    assert check(*command).passed


@long
def test_the_gated_delta_rule_needs_whole_requests_too(check, qwen3_next):
    command = "--sglang 1.0.1", PADDED, EAGLE, "--model-path", qwen3_next
    assert check("--stock", *command).fault["patch"] == "verify-padding"
    assert check(*command).passed


@long
def test_a_hybrid_model_with_no_rows_to_verify(check, qwen3_next):
    layout = (
        "-- --tp 4 --attn-dp-size 4 --attention-backend trtllm_mha --disable-radix-cache --disable-cuda-graph"
    )
    command = "--sglang 1.0.1 --gpu b200", layout, EAGLE, "--model-path", qwen3_next
    assert check("--stock", *command).fault["patch"] == "hybrid-empty-verify"
    assert check(*command).passed


@long
def test_a_release_that_has_no_patches_and_other_pins(check):
    assert check("--sglang 0.5.19 --preset qwen3-30b-a3b", DP2).passed["patches"] == []


@long
def test_expert_rebalancing_and_a_rank_that_deep_ep_sends_nothing(check):
    options = "--moe-a2a-backend deepep --deepep-mode normal --enable-eplb --ep-num-redundant-experts 8"
    report = check("--sglang 1.0.1 --preset qwen3-30b-a3b", DP2, options).passed
    assert {(each["kind"], each["scenario"]) for each in report["warnings"]} == {("zero-grid", "edges")}


@long
def test_every_graph_on_request(check, tmp_path):
    options = "--cuda-graph-bs-decode 1 2 4 --cuda-graph-backend-prefill disabled"
    assert check("--sglang 1.0.1 --preset qwen3-30b-a3b --all-graphs --logs", tmp_path, DP2, options).passed
    captures = re.findall(r"Capture .* bs=(\[.*?\])", (tmp_path / "checked-server.log").read_text())
    assert set(captures) == {"[1, 2, 4]"}


@long
def test_a_hybrid_rank_that_decodes_beside_a_prefill(check):
    outcome = check("--sglang 0.5.20 --no-shrink", HYBRID, SGLANG_GUARDS_DISABLE="hybrid-decode-padding")
    fault = outcome.fault
    assert (fault["patch"], fault["fixed_in"]) == ("hybrid-decode-padding", "0.5.21")
    # `mixed` makes sure of such a step, but an earlier scenario may happen on one.
    assert "decode-beside-prefill" in outcome.report["ranks"][str(fault["ranks"][0])][fault["scenario"]]
    assert "decode-beside-prefill" in check("--sglang 0.5.20", HYBRID).passed["ranks"]["0"]["mixed"]
    assert check("--sglang 0.5.21", HYBRID).passed


@long
def test_a_draft_step_that_only_busy_ranks_run_eagerly(check):
    command = "--no-shrink --preset v3.2", DP2, SEEDLESS
    fault = check("--sglang 0.5.20", *command, SGLANG_GUARDS_DISABLE="draft-graph-vote").fault
    assert (fault["kind"], fault["patch"], fault["fixed_in"]) == ("collective", "draft-graph-vote", "0.5.21")
    # Once the seed is there, the ranks are back in their graphs.
    assert "idle-in-graph" in check("--sglang 0.5.20", *command).passed["ranks"]["0"]["lone-odd"]
    assert check("--sglang 0.5.21", *command).passed
    assert check("--sglang 1.0.1", *command).passed


@long
def test_the_warmup_pads_every_idle_rank_above_dp2(check, tmp_path):
    layout = "-- --tp 4 --attn-dp-size 4 --disable-cuda-graph"
    report = check("--sglang 1.0.1 --preset qwen3-30b-a3b --logs", tmp_path, layout).passed
    assert all({"idle", "padded-idle"} <= set(shapes["warmup"]) for shapes in report["ranks"].values())
    assert "all 4 DP ranks have idled beside half of them" in (tmp_path / "checked-server.log").read_text()


@pytest.mark.parametrize(
    ("preset", "options"),
    [("v3.2", EAGLE), pytest.param("v4.1-flash", "--speculative-algorithm DSPARK", marks=long)],
)
def test_speculation_with_the_dp_lm_head(check, preset, options):
    report = check("--sglang 1.0.1 --preset", preset, DP2, options, "--enable-dp-lm-head").passed
    assert {"target-verify", "idle-in-graph"} <= set(report["ranks"]["0"]["lone-odd"])
