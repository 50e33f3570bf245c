"""Bad input exits 2 with one line that names the cause."""

import json
import subprocess
import sys

import pytest
from sglang_guards import cli
from sglang_guards.launch.model import config
from sglang_guards.launch.model.presets import PRESETS

V4 = PRESETS["v4-flash"]


@pytest.fixture
def refusal(capsys):
    def run(*words):
        release = [] if "--sglang" in words else ["--sglang", "0.5.21"]
        assert cli.main(["check", *release, *map(str, words)]) == 2
        captured = capsys.readouterr()
        (line,) = captured.err.splitlines()
        assert captured.out == ""
        return line

    return run


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--gpu v100", "unknown GPU 'v100'"),
        ("--sglang 0.5.999", "unknown SGLang release 0.5.999"),
        ("--sglang latest", "neither a release number nor a directory"),
        ("--sglang /usr", "no SGLang checkout"),
        ("--sglang 0.5.20 --preset v4.1-flash", "has no DeepSeek-V4.1"),
        ("--on gpu --gpu h100", "--gpu does not go with --on gpu"),
        ("--logs /proc", "cannot keep logs in /proc"),
        ("--markdown /proc/issue.md", "cannot write the report"),
        ("--node 1", "--node 1 is not below"),
        ("--report /etc/passwd/x", "cannot write the report"),
        ("-- --model-path=", "--model-path is empty"),
        ("-- --model-path ~nobody-at-all/x", "does not exist"),
        ("-- --tp 2 --dp 2 --enable-dp-attention /my/model", "put --model-path before it"),
        ("--from /no/such.sh", "cannot read /no/such.sh"),
        ("--replay /dev/zero", "is over 64 MiB"),
        ("-- --config=/dev/null", "SGLang ignores --config=/dev/null"),
        ("-- --config a.yaml --config b.yaml", "more than one --config"),
        ("-- SGLANG_GUARDS_DISABLE=typo sglang serve --tp 2", "names 'typo'"),
        ("--preset v5", "unknown preset 'v5'"),
        ("--regress softmax", "softmax"),
        ("--timeout soon", "'soon' is not a positive number"),
        ("--report /no/such/folder/report.json", "cannot write the report"),
        ("--tp 2", "the server's arguments go after --"),
        ("-- --tp 4 --dp 3 --enable-dp-attention", "size 3 does not divide --tp-size 4"),
        ("-- --tp 4 --ep 8", "size 8 does not divide --tp-size 4"),
        ("-- --tp 3", "64 attention heads do not split over 3 ranks"),
        ("-- --tp 128 --attn-dp-size 128", "has 128 ranks, and the check starts at most 64"),
        ("--report /tmp/same --junit /tmp/../tmp/same", "name the same file"),
        ("--junit /no/such/folder/junit.xml", "cannot write the report"),
        ("-- SGLANG_GUARDS_DECODE_GRAPH=half --tp 2", "use auto, long-context, piecewise"),
        ("-- SGLANG_GUARDS_SDPA=flash --tp 2", "use auto, cudnn, no-cudnn"),
        ("-- --tp 0", "--tp-size must be a positive whole number, not '0'"),
        ("-- --tp two", "not 'two'"),
        ("-- --tp", "--tp-size takes one value"),
        ("-- --tp 4 --dp 2 --enable-dp-attention --attn-dp-size 4", "contradicts"),
        ("-- --model-path /no/such/model", "/no/such/model does not exist"),
        ("-- --config /no/such.yaml", "cannot read --config"),
        ("-- --context-length 1G", "--context-length has the size 1G, and the check takes at most 33554432"),
        ("-- --max-total-tokens 1Ti", "takes at most 134217728"),
        ("-- --max-running-requests 1_000_000_000", "takes at most 1048576"),
        ("-- --tokenizer-worker-num 5000", "takes at most 64"),
        ("-- --cuda-graph-max-bs 1000000000", "takes at most 65536"),
        ('-- --cuda-graph-config {"decode":{"bs":[1,1000000000]}}', "takes at most 65536"),
        ('-- --json-model-override-args {"text_config":{"num_hidden_layers":1e6}}', "takes at most 1024"),
        ('-- --json-model-override-args {"rope_scaling":{"factor":1e9}}', "at most 33554432 positions"),
        ("-- --json-model-override-args {a:1}", "--json-model-override-args is not valid JSON"),
    ],
)
def test_bad_arguments(refusal, words, cause):
    assert cause in refusal(*words.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot read"),
        ("", "not valid JSON"),
        ('{"a": 1,}', "line 1 column"),
        ("[]", "must hold a JSON object"),
        (json.dumps(V4 | {"architectures": "X"}), '"architectures"'),
        (json.dumps({key: V4[key] for key in V4 if key != "hidden_size"}), 'lacks "hidden_size"'),
        (json.dumps(V4 | {"num_hidden_layers": "43"}), '"num_hidden_layers": "43"'),
        (json.dumps(V4 | {"num_hidden_layers": 10**9}), "takes at most 1024"),
        (json.dumps(V4 | {"vocab_size": 10**12}), "takes at most 2097152"),
        (json.dumps(V4 | {"n_routed_experts": 10**7}), "takes at most 16384"),
        (json.dumps(V4 | {"compress_ratios": [0]}), "for each of its 43 layers"),
        (json.dumps(V4 | {"num_experts": 1e6}), "takes at most 16384"),
        (json.dumps(V4 | {"num_experts": "8"}), '"num_experts": "8", which must be a whole number'),
        (json.dumps(V4 | {"a": {"b": {"depth": 10**6}}}), '"depth": 1000000 in "b", and the check takes'),
        (json.dumps(V4 | {"moe_intermediate_size": 10**12}), "takes at most 1048576"),
        (json.dumps(V4 | {"num_nextn_predict_layers": [1]}), "must be a whole number"),
        (json.dumps(V4 | {"dspark_target_layer_ids": 3}), "must be a list of whole numbers"),
        (json.dumps(V4 | {"engram_layer_ids": [1]}), 'lacks "engram_vocab_size"'),
        (json.dumps(V4 | {"a": json.loads("[" * 99 + "]" * 99)}), "nested more than 32 deep"),
    ],
)
def test_bad_configs(refusal, tmp_path, text, cause):
    if text is not None:
        (tmp_path / "config.json").write_text(text)
    line = refusal("--", tmp_path)
    assert cause in line and "config.json" in line


def test_a_draft_has_the_same_limits(refusal, tmp_path):
    (tmp_path / "config.json").write_text('{"draft_vocab_size": 1e12}')
    assert "takes at most 2097152" in refusal("--", "--speculative-draft-model-path", tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tp: 2\nserved-model-name: 2024-13-45", "month must be in 1..12"),
        ("tp:", "not 'None'"),
        ("no-such-key: false", "unrecognized arguments: --no-such-key"),
        ("tp: 2.0", "not '2.0'"),
        ("tp: 2024-01-02", "not '2024-01-02'"),
        ("tp: &a [*a]", "an alias refers to itself"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases stand for over",
        ),
        ("json-model-override-args: {a: 2024-01-02}", "not JSON serializable"),
        ('served-model-name: "a\\0"', "cannot be an argument"),
        ("tp: " + "[" * 2000, "cannot read --config"),
        ("on: 1", "SGLang refuses --config"),
        ("- tp", "must contain a dictionary"),
        ("api-key: hunter2: x", "line 1: mapping values are not allowed"),
        ("context-length: 1.0e+12", "takes at most 33554432"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_config_files(refusal, tmp_path, text, cause):
    (file := tmp_path / "serve.yaml").write_text(text)
    line = refusal("--", "--config", file)
    assert cause in line and "hunter2" not in line


@pytest.mark.parametrize("words", [[], ["--on", "gpu"], ["--", "some/hub-name"]])
def test_a_base_install_says_which_extra_it_lacks(words):
    script = """
import sys
sys.modules |= dict.fromkeys("torch triton numpy sympy transformers tokenizers huggingface_hub".split())
from sglang_guards import cli
sys.exit(cli.main())
"""
    command = [sys.executable, "-c", script, "check", "--sglang", "0.5.21", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 3 and line.endswith("install sglang-guards[sim]")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_config_saved_on_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(V4, indent=2), encoding, newline="\r\n")
    assert config.read(path) == V4


def test_an_option_that_sglang_does_not_know(check):
    outcome = check("--sglang 0.5.21 -- --no-such-option")
    assert outcome.status == 2, str(outcome)
    assert "unrecognized arguments: --no-such-option" in outcome.err.splitlines()[-1]


def test_a_model_hub_that_cannot_be_reached_is_not_the_users_fault(check, tmp_path):
    outcome = check("--sglang 1.0.1 -- some/model", HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path))
    assert outcome.status == 3 and "model hub failed" in outcome.err and "Traceback" not in outcome.err
