"""A model's config.json is enough."""

import json
import subprocess
import sys

import pytest
from sglang_guards.common.errors import BadInput, CouldNotTell
from sglang_guards.launch import model_folder, planner
from sglang_guards.launch.options import Options
from tokenizers import Tokenizer

SIZES = {"vocab_size": 1000, "hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 12}
TEXT = {"architectures": ["X"], "model_type": "x", **SIZES}
VISION = {"architectures": ["X"], "text_config": SIZES, "vision_config": {"patch_size": 16}}
CODE = {"auto_map": {"AutoConfig": "configuration_x.XConfig", "AutoModel": "other/repo--modeling_x.X"}}


@pytest.fixture
def folder(tmp_path):
    def write(name, config, **files):
        (path := tmp_path / name).mkdir()
        for stem, content in {"config": config, **files}.items():
            (path / f"{stem}.json").write_text(json.dumps(content))
        return path

    return write


@pytest.fixture
def make(tmp_path):
    (work := tmp_path / "work").mkdir()
    return lambda *words: planner.make(Options(sglang="0.5.21", serve_args=list(map(str, words))), work)


@pytest.fixture
def ran(tmp_path):
    return lambda name: json.loads((tmp_path / f"work/{name}.json").read_text())


def explain(made, message, *stack):
    model_folder.raise_if_incomplete(made.model, made.draft, made.args, message, list(stack))


def test_a_config_file_brings_its_quantisation_along_and_that_stays_unchanged(folder, make, ran):
    given = {"exclude_modules": ["model.layers.12*"]}
    model = folder("m", TEXT, hf_quant_config=given)
    make(model / "config.json")
    assert ran("model/hf_quant_config") == {"exclude_modules": ["model.layers.2*"]}
    assert json.loads((model / "hf_quant_config.json").read_text()) == given


def test_absent_code_is_forgotten_and_named_if_no_class_takes_its_place(folder, make, ran):
    made = make(folder("m", TEXT | CODE), "--trust-remote-code")
    assert ran("model/config")["auto_map"] == {"AutoModel": "other/repo--modeling_x.X"}
    with pytest.raises(BadInput, match=r"/m lacks configuration_x\.py"):
        explain(made, "ValueError: The checkpoint has model type `x` but it is unknown")


@pytest.mark.parametrize("trusted", [True, False])
def test_code_that_is_there_is_left_to_the_users_own_flag(folder, make, ran, trusted):
    model = folder("m", TEXT | CODE)
    (model / "configuration_x.py").write_text("raise SystemExit")
    made = make(model, *["--trust-remote-code"] * trusted)
    assert ran("model/config")["auto_map"] == CODE["auto_map"]
    assert ("--trust-remote-code" in made.args.options) == trusted


def test_a_made_up_tokenizer_that_fails_is_not_sglangs_refusal(folder, make):
    with pytest.raises(CouldNotTell, match="add the model's own tokenizer"):
        explain(make(folder("m", TEXT)), "KeyError: 'x'", "srt/hf_transformers/processor.py:1 in f")


def test_a_default_processor_gets_the_towers_sizes_and_its_tokens(folder, make, ran, tmp_path):
    make(folder("m", VISION | {"model_type": "qwen3_vl_moe", "image_token_id": 999}))
    assert ran("model/preprocessor_config")["patch_size"] == 16
    image = "<|vision_start|><|image_pad|><|vision_end|>"
    assert image in (tmp_path / "work/chat.jinja").read_text()
    config = ran("model/config")
    numbers = Tokenizer.from_file(str(tmp_path / "work/model/tokenizer.json")).encode(image).ids
    assert numbers == [config["vision_start_token_id"], 999, config["vision_end_token_id"]]
    assert len(set(numbers)) == 3


@pytest.mark.parametrize(("version", "stand_in"), [("0.5.21", "Glm46VProcessor"), ("1.0.1", None)])
def test_a_siblings_processor_stands_in_where_transformers_has_none(folder, ran, tmp_path, version, stand_in):
    model = folder("m", VISION | {"model_type": "glm5_next"})
    (work := tmp_path / "work").mkdir()
    made = planner.make(Options(sglang=version, serve_args=[str(model)]), work)
    assert ran("model/preprocessor_config").get("processor_class") == stand_in
    assert any("without their images" in note for note in made.args.notes) == bool(stand_in)


def test_towers_are_found_cut_and_given_their_tokens_inside_a_thinker(folder, make, ran, tmp_path):
    thinker = VISION | {"audio_config": {"encoder_layers": 32, "num_mel_bins": 128}, "audio_token_id": 900}
    config = {"architectures": ["X"], "model_type": "qwen3_omni_moe", "thinker_config": thinker}
    assert make(folder("m", config)).features == ["images", "audio"]
    assert ran("model/config")["thinker_config"]["audio_config"]["encoder_layers"] == 2
    assert ran("model/preprocessor_config")["feature_size"] == 128
    assert ran("model/tokenizer_config")["audio_bos_token"] == "<|audio_start|>"
    assert "<|audio_start|><|audio_pad|><|audio_end|>" in (tmp_path / "work/chat.jinja").read_text()


@pytest.mark.parametrize(
    ("files", "text_only"),
    [
        ({}, True),
        ({"preprocessor_config": {"auto_map": {"AutoProcessor": "absent.Processor"}}}, True),
        ({"preprocessor_config": {}}, False),
    ],
)
def test_only_text_is_checked_without_a_processor(folder, make, ran, files, text_only):
    made = make(folder("m", VISION | {"model_type": "x"}, **files))
    assert ran("model/config").get("language_model_only", False) == text_only
    assert any("Only text" in note for note in made.args.notes) == text_only


def test_one_path_for_target_draft_and_tokenizer_means_one_copy(folder, make):
    model = folder("m", TEXT)
    made = make(model, "--speculative-draft-model", f"{model}/", "--tokenizer-path", model)
    assert made.args.get("--speculative-draft-model-path") == made.args.get("--model-path") != str(model)
    assert made.setup.tokenizer == made.args.get("--model-path")


def test_a_separate_draft_follows_its_targets_cut(folder, make, ran, tmp_path):
    draft = folder("d", {"architectures": ["Draft"], "dflash_config": {"target_layer_ids": [4, 8]}})
    made = make(folder("m", TEXT), "--speculative-algorithm=DFLASH", "--speculative-draft-model-path", draft)
    assert made.args.get("--speculative-draft-model-path") == str(tmp_path / "work/draft")
    assert ran("draft/config")["dflash_config"] == {"target_layer_ids": [1, 2]}
    assert made.setup.architectures == ["X", "Draft"]


def test_a_draft_that_is_not_here_is_made_up_and_listed(folder, make, ran):
    draft = "--speculative-algorithm=EAGLE3", "--speculative-draft-model-path=/no/such/draft"
    made = make(folder("m", TEXT), *draft, "--speculative-eagle-topk=4")
    assert made.features == ["verify steps", "draft trees", "the command's own draft model"]
    assert (ran("draft/config")["hidden_size"], ran("model/config")["num_hidden_layers"]) == (64, 7)


@pytest.mark.parametrize(("algorithm", "weights"), [("EAGLE3", True), ("STANDALONE", False)])
def test_no_draft_is_made_up_beside_weights_or_of_an_unknown_build(folder, make, algorithm, weights):
    ((model := folder("m", TEXT)) / ("model.safetensors" if weights else "README")).touch()
    with pytest.raises(BadInput, match="/no/such/draft does not exist"):
        make(model, "--speculative-algorithm", algorithm, "--speculative-draft-model-path=/no/such/draft")


def test_a_draft_without_a_config_is_named(folder, make, tmp_path):
    with pytest.raises(BadInput, match=r"^--speculative-draft-model-path: cannot read .*/work/config\.json"):
        make(folder("m", TEXT), "--speculative-draft-model-path", tmp_path / "work")


def test_a_hidden_model_file_is_found_when_sglang_asks_for_its_class(tmp_path):
    script = """
import sys
from sglang_guards.common import releases
from sglang_guards import sim
from sglang_guards.launch.hooks import fewer_models
sys.path.insert(0, str(releases.locate("1.0.1")))
sim.install("h200")
fewer_models.install(["OPTForCausalLM"])
from sglang.srt.models.registry import ModelRegistry
assert "sglang.srt.models.mimo_mtp" not in sys.modules
assert "MiMoMTP" in ModelRegistry.get_supported_archs()
assert ModelRegistry.resolve_model_cls(["GPT2LMHeadModel"])[0].__name__ == "GPT2LMHeadModel"
assert "NoSuchModel" not in ModelRegistry.get_supported_archs()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
