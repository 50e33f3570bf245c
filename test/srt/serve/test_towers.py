"""Images and sounds reach the model's towers, with fewer of them than ranks."""

import json

import pytest
from small_servers import CONFIGS

pytestmark = pytest.mark.long

GLM = {key: value for key, value in CONFIGS["glm-5.3-flash"].items() if key != "language_model_only"}
GLM["vision_config"] = GLM["vision_config"] | {"out_hidden_size": 4096}
_SIZES = {"vocab_size": 152064, "hidden_size": 2048, "num_hidden_layers": 2, "num_attention_heads": 16}
_EARS = {"num_mel_bins": 128, "d_model": 1280, "encoder_layers": 2, "encoder_attention_heads": 20}
OMNI = {
    "architectures": ["Qwen3OmniMoeForConditionalGeneration"],
    "model_type": "qwen3_omni_moe",
    "dtype": "bfloat16",
    "enable_audio_output": False,
    "thinker_config": {
        "text_config": _SIZES
        | {
            "head_dim": 128,
            "num_key_value_heads": 4,
            "rope_theta": 1000000,
            "rope_scaling": {
                "rope_type": "default",
                "mrope_section": [24, 20, 20],
                "mrope_interleaved": True,
            },
        },
        "vision_config": {
            "depth": 2,
            "deepstack_visual_indexes": [0],
            "out_hidden_size": 2048,
            "patch_size": 16,
        },
        "audio_config": _EARS | {"output_dim": 2048, "n_window": 50, "n_window_infer": 800},
    },
}
QWEN2_AUDIO = {
    "architectures": ["Qwen2AudioForConditionalGeneration"],
    "model_type": "qwen2_audio",
    "dtype": "bfloat16",
    "text_config": _SIZES | {"model_type": "qwen2", "num_key_value_heads": 16},
    "audio_config": _EARS | {"model_type": "qwen2_audio_encoder"},
}


EAGER = "--cuda-graph-backend-decode disabled --cuda-graph-backend-prefill disabled"


@pytest.fixture
def checked(check, tmp_path):
    def run(options, config, serve):
        (path := tmp_path / "model.json").write_text(json.dumps(config))
        return check("--no-shrink", options, "-- --model-path", path, serve, EAGER)

    return run


def test_a_tower_that_sums_over_ranks_which_have_no_image(checked):
    """https://github.com/sgl-project/sglang/issues/36802"""
    fault = checked("--sglang 0.5.21 --stock", GLM, "--tp 2 --ep 2 --attn-dp-size 2").fault
    assert (fault["kind"], fault["patch"]) == ("collective", "glm-tower-ranks")
    assert "in the tower at srt/models/glm5_next.py:" in fault["message"]


@pytest.mark.parametrize(
    ("version", "serve"),
    [("0.5.21", "--tp 2 --ep 2 --attn-dp-size 2"), ("1.0.1", "--tp 2 --mm-enable-dp-encoder")],
    ids=["patched", "dp-encoder"],
)
def test_one_image_for_two_ranks(checked, version, serve):
    report = checked(f"--sglang {version}", GLM, serve).passed
    assert "images" in report["features"] and report["requests"]["image"] == 1


def test_an_audio_tower_that_sums_over_ranks_which_have_no_sound(checked):
    fault = checked("--sglang 1.0.1 --stock", OMNI, "--tp 2 --attn-dp-size 2").fault
    assert (fault["kind"], fault["scenario"]) == ("collective", "audio")
    assert "in the tower at srt/models/qwen3_omni_moe.py:" in fault["message"]


def test_a_model_that_only_hears(checked):
    report = checked("--sglang 0.5.21", QWEN2_AUDIO, "--tp 2").passed
    assert "audio" in report["features"] and report["not_run"] == []
