"""The forecast, against real servers. docs/memory.md says how those were measured."""

import json
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from sglang_guards.check.fit import Fit
from sglang_guards.check.progress import Progress
from sglang_guards.check.report.record import Report
from sglang_guards.launch.model.presets import PRESETS
from sglang_guards.launch.options import Options
from small_servers import CONFIGS, EAGLE

TRITON = "--moe-runner-backend triton --sampling-backend pytorch --fp8-gemm-backend triton"
TRITON += " --attention-backend triton"
QWEN, V3 = PRESETS["qwen3-30b-a3b"], CONFIGS["v3"]


class Real(NamedTuple):
    config: dict
    command: str
    weights_gib: float
    kv_tokens: int | None
    free_at_ready_gib: float | None
    runs_out_in: str | None = None


def decode_graphs(most):
    return f"--cuda-graph-backend-prefill disabled --cuda-graph-max-bs-decode {most}"


def layers(config, count):
    return config | {"num_hidden_layers": count}


TWO_RANKS = "--tp 2 --ep 2 --attn-dp-size 2 --mem-fraction-static 0.4 --disable-custom-all-reduce"
ON_AN_H100 = {
    "qwen3": Real(QWEN, decode_graphs(32), 29.15, 402054, 11.52),
    "qwen3-tight": Real(
        QWEN,
        f"{decode_graphs(8)} --mem-fraction-static 0.985 --chunked-prefill-size 32768",
        *(29.15, 525637, 0.29, "longest-prompt"),
    ),
    "v3": Real(layers(V3, 6), f"{decode_graphs(16)} --kv-cache-dtype fp8_e4m3", 37.69, 8795371, 8.51),
    "two-ranks": Real(QWEN, f"{decode_graphs(8)} {TWO_RANKS}", 15.36, 173457, 46.34),
    "v3-draft": Real(layers(V3, 5), f"{decode_graphs(8)} {EAGLE}", 26.75 + 14.39, 3854578, 11.77),
    "v3-tight": Real(
        layers(V3, 4),
        f"{decode_graphs(4)} --mem-fraction-static 0.97 --chunked-prefill-size 16384",
        *(16.04, None, None, "startup"),
    ),
    "nemotron": Real(PRESETS["nemotron-3-nano"], decode_graphs(8), 58.92, 650858, 12.21),
    "qwen3-next": Real(CONFIGS["qwen3-next"], decode_graphs(8), 13.44, 14488382, 11.44),
    "prefill-graphs": Real(
        layers(QWEN, 12), "--cuda-graph-max-bs-decode 64 --mem-fraction-static 0.93", 8.16, 2830649, 3.28
    ),
}
long = pytest.mark.long


@pytest.fixture
def model(tmp_path):
    def write(config):
        (path := tmp_path / "model.json").write_text(json.dumps(config))
        return str(path)

    return write


@pytest.fixture
def forecast(model):
    """Without the server that is checked for everything else."""

    def run(config, command, **options):
        options = Options(serve_args=[*command.split(), "--model-path", model(config)], **options)
        with Fit(options, Progress(set()), "sglang-guards-") as fit:
            fit.start(SimpleNamespace(model=SimpleNamespace(is_preset=False)))
            fit.judge(report := Report("sim"))
        assert report.unknowns == []
        return report

    return run


@pytest.mark.parametrize(
    "name", [name if name == "qwen3-tight" else pytest.param(name, marks=long) for name in ON_AN_H100]
)
def test_it_is_what_a_real_server_had(forecast, name):
    real = ON_AN_H100[name]
    report = forecast(real.config, f"{TRITON} {real.command}", sglang="0.5.21", gpu="h100")
    memory = report.memory
    print(name, memory, *((each.kind, each.where, each.message, each.advice) for each in report.findings))
    assert memory.weights_gib == pytest.approx(real.weights_gib, rel=0.01)
    if real.kv_tokens:
        assert memory.kv_tokens == pytest.approx(real.kv_tokens, rel=0.03)
        assert memory.free_at_ready_gib == pytest.approx(real.free_at_ready_gib, abs=memory.error_gib)
    assert [each.scenario for each in report.faults] == [real.runs_out_in] * bool(real.runs_out_in)


@pytest.mark.long
def test_a_model_that_does_not_fit_is_still_checked_for_the_rest(check, model):
    serve = f"--tp 2 --attn-dp-size 2 --model-path {model(V3)}"
    outcome = check("--sglang 1.0.1 --gpu b200 --", serve, fit=True)
    print(outcome)
    fault, memory = outcome.fault, outcome.report["memory"]
    assert (fault["kind"], fault["ranks"], fault["scenario"]) == ("memory", [0], "startup")
    assert (
        f"the weights need {memory['weights_gib']} GiB a rank, and the card has room for 177"
        in fault["message"]
    )
    assert 310 < memory["weights_gib"] < 330 and "8 ranks" in fault["advice"]
    assert outcome.report["requests"]["burst"] == 16
    skipped = check("--sglang 1.0.1 --gpu b200 --skip-fit --", serve, fit=True)
    assert skipped.passed["memory"] is None and "not judged: --skip-fit was given" in skipped.out


@pytest.mark.long
def test_the_advice_does_make_it_fit(forecast):
    real = ON_AN_H100["qwen3-tight"]
    options = {"sglang": "0.5.21", "gpu": "h100"}
    (fault,) = forecast(real.config, f"{TRITON} {real.command}", **options).faults
    fraction = fault.advice.partition("--mem-fraction-static ")[2].split()[0]
    assert (
        forecast(real.config, f"{TRITON} {real.command.replace('0.985', fraction)}", **options).faults == []
    )


@pytest.mark.long
def test_a_slow_machine_gets_the_same_forecast(forecast, small_llama, plant):
    """A thread that looks at a rank which stands still would keep that rank's tensors alive."""
    config = json.loads(small_llama.read_text()) | {"intermediate_size": 16384}
    serve = "--disable-cuda-graph --context-length 8000 --max-total-tokens 16384 --max-running-requests 2"
    pause = "__import__('time').sleep(2 * (len(x) > 4000))"
    slow, _ = plant("1.0.1", "srt/models/llama.py", "x = self.act_fn(gate_up)", pause)
    quickly, slowly = (forecast(config, serve, sglang=str(each)).memory for each in ("1.0.1", slow))
    assert quickly.peak_gib > 0.5 and slowly == quickly


@pytest.mark.long
def test_each_pipeline_stage_is_forecast_on_one_rank(check, small_llama):
    serve = "--tp 2 --pp-size 2 --disable-cuda-graph --max-running-requests 8 --context-length 200000"
    serve += " --max-total-tokens 400000"  # For so small a model, SGLang's list of free slots would not fit.
    memory = check("--sglang 1.0.1 --", serve, "--model-path", small_llama, fit=True).passed["memory"]
    assert memory["prompt_tokens"] > 199_000
