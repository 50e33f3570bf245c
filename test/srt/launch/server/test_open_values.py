"""From a deployment's server to a plan: what is left open, what lies elsewhere, and what the parser gets."""

import json
import re

import pytest
from sglang_guards.common.errors import BadInput
from sglang_guards.launch import planner
from sglang_guards.launch.model.presets import PRESETS
from sglang_guards.launch.options import Options


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models/m").mkdir(parents=True)
    (tmp_path / "models/m/config.json").write_text(json.dumps(PRESETS["qwen3-30b-a3b"]))

    def make(text, *added, **options):
        (tmp_path / "serve.sh").write_text(text)
        (tmp_path / "work").mkdir()
        return planner.make(
            Options(sources=[tmp_path / "serve.sh"], serve_args=[*added], **options), tmp_path / "work"
        )

    return make


def test_a_container_runs_on_its_images_release_with_its_mounted_files(plan, tmp_path):
    (tmp_path / "models/serve.yaml").write_text("tp: 2\ndp-size: 2\nenable-dp-attention: true")
    made = plan(
        "docker run -v $PWD/models:/m -e SGLANG_DG_CACHE_DIR=/tmp/x -e SGLANG_ENABLE_JIT_DEEPGEMM=0"
        " lmsysorg/sglang:v0.5.21 sglang serve --model-path /m/m --config /m/serve.yaml"
    )
    assert (made.root.name, str(made.layout), made.model.source) == (
        "0.5.21",
        "TP2/DP2",
        tmp_path / "models/m",
    )
    assert (
        made.environment["SGLANG_ENABLE_JIT_DEEPGEMM"] == "0"
        and "SGLANG_DG_CACHE_DIR" not in made.environment
    )
    assert not made.corrected.changes


def test_what_the_verdict_does_not_depend_on_is_left_out(plan):
    text = "SGLANG_HOST_IP=$(hostname -i) python -m dynamo.sglang --host $(hostname) --tp $(nproc) --endpoint dyn://a"
    made = plan(
        f"{text} --model-path $NOT_SET", "--tp", "2", "--model-path", "models/m", sglang="1.0.1", exact=True
    )
    assert made.corrected.command == "sglang serve --tp 2 --model-path models/m"
    assert (
        "Left out --host: it depends on $(hostname), and the verdict does not depend on it."
        in made.args.notes
    )


def test_a_preset_stands_in_for_a_files_model(plan):
    assert "preset" in plan("sglang serve --model-path /no/m", sglang="1.0.1", preset="v3.2").model.name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sglang serve --model-path /no/m", "does not exist; add `-- --model-path FOLDER`"),
        (
            "docker run lmsysorg/sglang:v0.4.9 sglang serve",
            "has SGLang 0.4.9, and the check takes 0.5.20 or later",
        ),
        ("probe && export SGLANG_A=1; sglang serve", "SGLANG_A depends on whether probe succeeds on line 1"),
        ("sglang serve --port $NOT_SET", "--port is left out, as $NOT_SET is not set"),
    ],
)
def test_refusals(plan, text, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        plan(text, exact=True)


def test_a_byte_order_mark_in_the_model_is_a_correction(plan, tmp_path):
    (tmp_path / "models/m/config.json").write_text(json.dumps(PRESETS["v3.2"]), "utf-8-sig")
    with pytest.raises(BadInput, match=r"config\.json is saved as UTF-8 with no byte order mark"):
        plan("sglang serve models/m", sglang="1.0.1", exact=True)


def test_a_config_file_of_comments_sets_nothing(plan, tmp_path):
    (tmp_path / "a.yaml").write_text("# tp: 4\n")
    assert plan("sglang serve models/m --config a.yaml", sglang="1.0.1", exact=True).layout.tp == 1
