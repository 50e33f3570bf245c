"""From the user's command to the one that runs."""

import copy
import json
from pathlib import Path

import pytest
from sglang_guards.common import releases
from sglang_guards.deployment import typed_command
from sglang_guards.launch import planner
from sglang_guards.launch.model import depth
from sglang_guards.launch.model.presets import PRESETS
from sglang_guards.launch.options import Options
from sglang_guards.launch.server.layout import Layout
from sglang_guards.launch.server.serve_args import ServeArgs
from tokenizers import Tokenizer


def parse(text, version="0.5.21"):
    (server,) = typed_command.from_words(text.split())
    return ServeArgs(server, releases.locate(version), Path())


@pytest.mark.parametrize(
    "command",
    [
        "--model-path m --tp-size 4 --dp-size 2 --enable-dp-attention",
        "sglang serve m --tp=4 --attn-dp-size=2",
        "/opt/bin/sglang serve --model m --tensor-parallel-size 4 --dp 2 --enable-dp-attention",
        "A=1 python3 -m sglang.launch_server --model-path m --tp-s 4 --attention-data-parallel-size 2",
    ],
)
def test_commands_as_users_have_them(command):
    args = parse(command)
    assert (args.get("--model-path"), args.layout()) == ("m", Layout(tp=4, attention_dp=2))
    assert args.environment == ({"A": "1"} if command.startswith("A=") else {})


def test_keys_stay_out_of_the_servers_log_and_overridden_layers_are_not_cut(tmp_path):
    given = ["--api-key", "hunter2", "--json-model-override-args", '{"num_hidden_layers": 20}']
    made = planner.make(Options(sglang="0.5.21", serve_args=given), tmp_path)
    assert "hunter2" not in str([made.args.words(), made.args.notes]) and made.args.get("--api-key")
    assert made.model.config == PRESETS["v4.1-flash"]


def test_the_command_line_overrides_a_config_file(tmp_path):
    (tmp_path / "serve.yaml").write_text(
        "tp-size: 8\ndp_size: 2\nenable-dp-attention: true\nlog-requests: false"
    )
    args = parse(f"--config {tmp_path}/serve.yaml --tp 4")
    assert args.words() == ["--tp-size", "4", "--dp-size", "2", "--enable-dp-attention"]


@pytest.mark.parametrize("given", ["--dp-size 2 --enable-dp-attention", "--attn-dp-size 2"])
def test_either_spelling_of_dp_attention_suits_every_release(release, given):
    args = parse(f"--tp 4 {given}", release.version)
    args.respell_dp_attention()
    old = release.version in ("0.5.20", "0.5.21")
    assert ("--enable-dp-attention" in args.options, "--attn-dp-size" in args.options) == (old, not old)
    assert args.layout() == Layout(tp=4, attention_dp=2)
    assert len(args.notes) == (old != given.startswith("--dp-size"))


def test_ranks_are_numbered_across_stages_and_replicas():
    layout = Layout(tp=4, attention_dp=2, replicas=2, pp=2)
    assert layout.global_rank(tp=3, pp=1, dp=3) == layout.ranks - 1
    assert [layout.dp_rank_of(rank) for rank in range(16)] == [0, 0, 1, 1] * 2 + [2, 2, 3, 3] * 2


def test_the_users_model_is_left_alone_and_every_change_is_noted(tmp_path):
    model = tmp_path / "my model; $(x)"
    model.mkdir()
    original = json.dumps(PRESETS["v4.1-flash"])
    (model / "config.json").write_text(original)
    (work := tmp_path / "work").mkdir()
    risky = ["--delete-ckpt", "--host", "0.0.0.0", "--port", "30000", "--enable-torch-compile"]
    made = planner.make(Options(sglang="0.5.21", serve_args=[str(model), *risky]), work)

    assert [path.name for path in model.iterdir()] == ["config.json"]
    assert (model / "config.json").read_text() == original
    assert not made.args.matching("delete|compile")
    assert made.args.get("--host") == "127.0.0.1"
    for flag in ("--delete-ckpt-after-loading", "--host", "--port", "--enable-torch-compile"):
        assert any(flag in note for note in made.args.notes)
    tokenizer = Tokenizer.from_file(str(work / "model/tokenizer.json"))
    assert made.setup.engram_tokens == (129280, 99092)
    assert tokenizer.token_to_id("<bos>") == 0 and tokenizer.get_vocab_size() == 257


def test_a_models_own_tokenizer_is_used(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(PRESETS["v4-flash"]))
    (tmp_path / "tokenizer.json").write_text("the model's own")
    (work := tmp_path / "work").mkdir()
    made = planner.make(Options(sglang="0.5.21", serve_args=[str(tmp_path)]), work)
    assert (work / "model/tokenizer.json").read_text() == "the model's own"
    assert not made.setup.plain_chat


def test_cutting_v41_keeps_each_kind_of_layer_and_every_width():
    config = copy.deepcopy(PRESETS["v4.1-flash"])
    assert depth.cut(config).words == "11 of 40 layers and 2 of 32 vision layers"
    text, full = config["text_config"], PRESETS["v4.1-flash"]["text_config"]
    assert {key: text[key] for key in text if text[key] != full[key]} == {
        "num_hidden_layers": 11,
        "compress_ratios": [0, 0, 2, 2, 2, 1, 1, 1, 1, 1, 1, 0, 0, 0],
        "kv_source_layer_ids": [2, 4, 5],
        "index_source_layer_ids": [2, 4, 5, 7],
        "candidate_source_layer_id": 5,
        "engram_layer_ids": [1, 4],
        "dspark_target_layer_ids": [8, 9, 10],
    }


@pytest.mark.parametrize(
    ("fields", "left"),
    [
        (
            {"hybrid_override_pattern": "MEMEM*EM"},
            {"num_hidden_layers": 4, "hybrid_override_pattern": "ME*M"},
        ),
        ({"first_k_dense_replace": 3}, {"num_hidden_layers": 3, "first_k_dense_replace": 1}),
        ({"full_attention_interval": 4}, {"num_hidden_layers": 4, "full_attention_interval": 2}),
    ],
)
def test_cutting_other_models(fields, left):
    config = {"model_type": "x", "num_hidden_layers": 8, **fields}
    depth.cut(config)
    assert config == {"model_type": "x", **left}
