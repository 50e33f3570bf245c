"""The decode graph's mode, and a kernel that a graph has frozen, in simulated servers."""

import json
from collections import Counter

import pytest
from sglang_guards.check.traffic.client import Client
from sglang_guards.check.traffic.rounds import Prompt, tokens
from sglang_guards.check.traffic.transport import Transport
from small_servers import EAGLE

PIECEWISE = "SGLANG_GUARDS_DECODE_GRAPH=piecewise"


def logged(outcome):
    with open(outcome.report["logs"]) as log:
        return [line for line in log if "sglang-guards: WARNING" in line]


def test_a_switch_of_kernels_by_length_is_found(check, switching):
    fault = check("--sglang 1.0.1 --", *switching).fault
    assert (fault["kind"], fault["ranks"], fault["kernel"]) == ("graph", [0], "_fwd_grouped_kernel_stage1")
    assert "at 4097 tokens" in fault["message"] and f"{PIECEWISE}-above:64 mends it" in fault["message"]


def test_piecewise_decode_runs_what_eager_runs(check, switching, tmp_path):
    outcome = check("--sglang 0.5.20 --logs", tmp_path, "--", PIECEWISE, *switching)
    assert outcome.passed["graphs"]["decode"] == "piecewise" and "lengths" in outcome.report["requests"]
    assert "graph" not in {warning["kind"] for warning in outcome.report["warnings"]}
    (warning,) = logged(outcome)
    assert "outside the CUDA graph" in warning and "--cuda-graph-backend-decode full" in warning


@pytest.mark.long
def test_the_setting_that_the_finding_prints_mends_it(check, switching):
    report = check("--sglang 1.0.1 --", f"{PIECEWISE}-above:64", *switching).passed
    assert report["graphs"]["decode"] == "piecewise" and "lengths" in report["requests"]


@pytest.mark.long
def test_dp_ranks_leave_the_full_graph_together(serve, switching_backend):
    # Qwen3's experts gather the tokens of all DP ranks.
    serve_args = [f"{PIECEWISE}-above:64", *switching_backend, "--tp", "2", "--attn-dp-size", "2"]
    _, url = serve(
        sglang="1.0.1", preset="qwen3-30b-a3b", serve_args=[*serve_args, "--disable-overlap-schedule"]
    )

    def steps():
        states = json.loads(Transport(url, None, 60).call("/server_info"))["internal_states"]
        return [Counter(state["sglang_guards"]["decode_graph_steps"]) for state in states]

    before = steps()
    # Its decode steps have 61 to 67 tokens, and DP rank 1 is idle.
    Client(url, None, 600).generate(Prompt(tokens(60, text=0), 0, 8, logprobs=False))
    assert [now - then for now, then in zip(steps(), before, strict=True)] == [
        {"full": 4, "piecewise": 3}
    ] * 2


@pytest.mark.long
@pytest.mark.parametrize("gpu", ["h200", "b200"])
@pytest.mark.parametrize(
    ("preset", "options"), [("v4.1-flash", "--ep 4"), ("v3.2", EAGLE), ("nemotron-3-nano", "")]
)
def test_sparse_speculative_and_hybrid_models_run_piecewise(check, gpu, preset, options):
    command = f"--sglang 1.0.1 --gpu {gpu} --preset {preset} -- {PIECEWISE} --tp 4 --attn-dp-size 2 {options}"
    report = check(command).passed
    assert report["graphs"]["decode"] == "piecewise" and "idle-in-graph" in report["ranks"]["2"]["lone-odd"]


@pytest.mark.long
def test_a_switch_in_dsv4_is_found_and_mended(check, plant):
    lines = (
        # FlashMLA keeps a step's schedule here, and the next step must not find it.
        "assert layer_id or flashmla_metadata.tile_scheduler_metadata is None",
        "if forward_batch.forward_mode.is_decode() and forward_batch.seq_lens_cpu.max() > 300: q = q.neg()",
    )
    anchor = "swa_page_indices.shape[-1] % 64 == 0"
    root, _ = plant("0.5.21", "srt/layers/attention/deepseek_v4_backend.py", anchor, *lines)
    mended = f"{PIECEWISE}-above:300"
    assert mended in check("--sglang", root, "--preset v4-flash -- --tp 1").fault["message"]
    report = check("--sglang", root, "--preset v4-flash --", mended, "--tp 1").passed
    assert report["graphs"]["decode"] == "piecewise" and "lengths" in report["requests"]


@pytest.mark.long
def test_a_switch_in_flashinfers_backend_is_mended(check, plant, small_llama):
    # A later layer must not repeat the first one's launch on the query that it had before the switch.
    lines = (
        "assert layer.layer_id or vars(self).pop('switched', 2) == 2, 'a layer missed the switch'",
        "if forward_batch.seq_lens_cpu.max() > 64: q, self.switched = q.neg(), layer.layer_id + 1",
    )
    anchor = "o = decode_wrapper.forward("
    root, _ = plant("1.0.1", "srt/layers/attention/flashinfer_backend.py", anchor, *lines)
    command = [PIECEWISE, "--attention-backend flashinfer --model-path", small_llama]
    report = check("--sglang", root, "--", *command).passed
    assert report["graphs"]["decode"] == "piecewise" and "lengths" in report["requests"]


@pytest.mark.long
def test_a_verify_step_is_planned_as_an_eager_one(check, dense_mla):
    command = [PIECEWISE, "--tp 2 --attn-dp-size 2", EAGLE, "--model-path", dense_mla]
    report = check("--sglang 1.0.1 --", *command).passed
    assert report["graphs"]["decode"] == "piecewise" and "idle-in-graph" in report["ranks"]["1"]["lone-odd"]


@pytest.mark.long
def test_piecewise_decode_with_idle_ranks(check, release):
    command = "--preset qwen3-30b-a3b -- --tp 2 --attn-dp-size 2 --cuda-graph-backend-decode breakable"
    report = check("--sglang", release.version, command).passed
    assert report["graphs"]["decode"] == "piecewise" and "idle-in-graph" in report["ranks"]["1"]["lone-odd"]


@pytest.mark.long
def test_a_model_that_reads_attention_metadata_gets_no_decode_graph(check, plant, small_llama, tmp_path):
    lines = (
        "from sglang.srt.model_executor import forward_context",
        "forward_context.get_attn_backend().forward_metadata",
    )
    root, _ = plant("0.5.23", "srt/models/llama.py", "attn_output = self.attn(", *lines)
    outcome = check("--sglang", root, "--logs", tmp_path, "--", PIECEWISE, "--model-path", small_llama)
    assert outcome.passed["graphs"]["decode"] == "disabled" and "lengths" not in outcome.report["requests"]
    assert "reads the attention backend's forward_metadata" in logged(outcome)[-1]


@pytest.mark.long
def test_the_long_context_rule_shows_in_server_info(serve, small_llama):
    serve_args = ["SGLANG_GUARDS_DECODE_GRAPH=long-context", "--model-path", str(small_llama), "--tp", "2"]
    server, url = serve(
        sglang="1.0.1", gpu="b200", serve_args=[*serve_args, "--attention-backend", "trtllm_mha"]
    )
    info = json.loads(Transport(url, None, 60).call("/server_info"))
    assert info["cuda_graph_config"]["decode"]["backend"] == "breakable"
    assert info["internal_states"][0]["sglang_guards"]["decode_graph"] == "piecewise"
    steps = info["internal_states"][0]["sglang_guards"]["decode_graph_steps"]
    assert steps["full"] and not steps["piecewise"]  # The warmup's requests are short.
    assert server.log.read_text().count("context of 262144 tokens is over 131072") == 1


@pytest.mark.long
def test_no_release_switches_trtllm_kernels_by_length(check, release, small_llama):
    command = ["--gpu b200 -- --attention-backend trtllm_mha --model-path", small_llama]
    report = check("--sglang", release.version, *command).passed
    # The one warning is that a single rank never idles.
    assert (report["graphs"]["decode"], [each["kind"] for each in report["warnings"]]) == (
        "full",
        ["coverage"],
    )
    assert "lengths-eager" in report["requests"]
