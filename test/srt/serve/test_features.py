"""What published commands switch on. Each must really run, not merely be accepted."""

import json
import re
import tarfile

import pytest
from sglang_guards.check.traffic.transport import Transport
from sglang_guards.launch.model.presets import PRESETS
from small_servers import EAGLE

pytestmark = pytest.mark.long

DP2 = "-- --tp 2 --ep 2 --attn-dp-size 2"


@pytest.fixture
def collectives(check, tmp_path):
    """Those of a check that passes, as (library, operation)."""

    def run(*arguments):
        assert check("--sglang 1.0.1 --gpu b200 --logs", tmp_path, *arguments).passed
        with tarfile.open(tmp_path / "trace.tar.gz") as trace:
            files = [trace.extractfile(file) for file in trace if file.name.endswith(".jsonl")]
            events = [json.loads(line) for file in files for line in file]
        return {(facts["library"], facts["operation"]) for kind, _, facts in events if kind == "Collective"}

    return run


@pytest.fixture
def bf16_experts(tmp_path):
    config = {key: value for key, value in PRESETS["qwen3-30b-a3b"].items() if key != "quantization_config"}
    (path := tmp_path / "bf16.json").write_text(json.dumps(config))
    return path


def test_mega_moe(collectives):
    assert ("DeepGEMM", "mega_moe") in collectives("--preset v4-flash", DP2, "--moe-a2a-backend megamoe")


def test_flashinfers_all_to_all(collectives, bf16_experts):
    options = "--moe-a2a-backend flashinfer --moe-runner-backend flashinfer_cutlass --model-path"
    seen = collectives(DP2, options, bf16_experts)
    assert seen >= {("FlashInfer", "moe_a2a_dispatch"), ("FlashInfer", "moe_a2a_combine")}


def test_the_custom_all_reduce(collectives):
    assert ("NVLink", "all_reduce") in collectives("--preset qwen3-30b-a3b", DP2)


def test_the_fused_all_reduce(collectives, dense_mla):
    assert ("FlashInfer", "allreduce_fusion") in collectives("-- --tp 2 --model-path", dense_mla)


def test_some_drafts_are_accepted_and_some_rejected(serve):
    _, url = serve(sglang="1.0.1", preset="v3.2", serve_args=EAGLE.split())
    sampling = {"max_new_tokens": 13, "temperature": 0, "ignore_eos": True}
    answer = Transport(url, None, 120).call(
        "/generate", {"input_ids": [11, 12, 13], "sampling_params": sampling}
    )
    facts = json.loads(answer)["meta_info"]
    # After the prefill's token, a step gives one if it rejects both drafts and three if it accepts them.
    assert facts["completion_tokens"] == 13 and 12 // 3 < facts["spec_verify_ct"] < 12


@pytest.mark.long
def test_tokenizer_workers_are_forked_and_import_nothing_anew(check, tmp_path):
    site = tmp_path / "sitecustomize.py"
    site.write_text(f"import sys\nprint(*sys.orig_argv, file=open({str(tmp_path / 'started')!r}, 'a'))\n")
    command = "--sglang 1.0.1 --preset qwen3-30b-a3b -- --tp 2 --attn-dp-size 2 --tokenizer-worker-num 3"
    assert check(command, PYTHONPATH=str(tmp_path)).passed
    started = (tmp_path / "started").read_text()
    assert "hooks.serve" in started and "spawn_main" not in started


@pytest.mark.long
def test_a_prefix_is_written_to_the_host_and_loaded_back(check):
    cache = (
        "--enable-hierarchical-cache --hicache-size 100 --hicache-storage-backend file --enable-torch-compile"
    )
    outcome = check("--sglang 1.0.1 --preset qwen3-30b-a3b -- --tp 2 --ep 2 --attn-dp-size 2", cache)
    assert "HiCache" in outcome.passed["features"] and outcome.report["not_run"] == ["torch.compile"]
    assert "not run: torch.compile" in " ".join(outcome.out.split())


@pytest.mark.long
def test_what_sglang_refuses_on_purpose_is_bad_input(check, tmp_path):
    config = {key: value for key, value in PRESETS["qwen3-30b-a3b"].items() if key != "quantization_config"}
    (model := tmp_path / "bf16.json").write_text(json.dumps(config))
    serve = "--tp 2 --attn-dp-size 2 --moe-a2a-backend deepep --deepep-mode normal --model-path"
    outcome = check("--sglang 1.0.1 --", serve, model)
    assert outcome.status == 2 and re.search("low_latency mode only|is deprecated", outcome.err), str(outcome)
