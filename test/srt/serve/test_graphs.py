"""The decode graph's mode, and a kernel that a graph has frozen, in simulated servers."""

import json

import pytest
from sglang_guards.check.traffic.transport import Transport

PIECEWISE = "SGLANG_GUARDS_DECODE_GRAPH=piecewise"


def logged(outcome):
    with open(outcome.report["logs"]) as log:
        return [line for line in log if "sglang-guards: WARNING" in line]


def test_a_switch_of_kernels_by_length_is_found(check, switching):
    fault = check("--sglang 1.0.1 --", *switching).fault
    assert (fault["kind"], fault["ranks"], fault["kernel"]) == ("graph", [0], "_fwd_grouped_kernel_stage1")
    assert "at 4097 tokens" in fault["message"] and PIECEWISE in fault["message"]


def test_piecewise_decode_runs_what_eager_runs(check, switching, tmp_path):
    outcome = check("--sglang 0.5.20 --logs", tmp_path, "--", PIECEWISE, *switching)
    assert outcome.passed["graphs"]["decode"] == "piecewise" and "lengths" in outcome.report["requests"]
    (warning,) = logged(outcome)
    assert "outside the CUDA graph" in warning and "--cuda-graph-backend-decode full" in warning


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
    assert server.log.read_text().count("context of 262144 tokens is over 131072") == 1


@pytest.mark.long
def test_no_release_switches_trtllm_kernels_by_length(check, release, small_llama):
    command = ["--gpu b200 -- --attention-backend trtllm_mha --model-path", small_llama]
    report = check("--sglang", release.version, *command).passed
    assert (report["graphs"]["decode"], report["warnings"]) == ("full", [])
    assert "lengths-eager" in report["requests"]
