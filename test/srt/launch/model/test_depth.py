"""A cut model's layers are what they were in the whole one."""

import pytest
from sglang_guards.launch.model import depth, stages
from sglang_guards.launch.model.draft import Reader

SLIDING, FULL = "sliding_attention", "full_attention"


def cut(layers, fields, **others):
    config = {"model_type": "x", "num_hidden_layers": layers, **fields}
    depth.cut(config, **others)
    del config["model_type"]
    return config.pop("num_hidden_layers"), config


def indexer(leading, freq, types):
    names = {"F": "full", "S": "shared"}
    return {
        "first_k_dense_replace": leading,
        "index_skip_topk_offset": leading,
        "index_topk_freq": freq,
        "indexer_types": [names[letter] for letter in types],
    }


def linear(block, full, total):
    kda = [number for number in range(1, total + 1) if number not in full]
    return {"attn_res_block_size": block, "linear_attn_config": {"full_attn_layers": full, "kda_layers": kda}}


@pytest.mark.parametrize(
    ("whole", "left"),
    [
        ((18, indexer(3, 4, "FFF" + "SSSF" * 3 + "SSS")), (4, indexer(1, 2, "FSFS"))),
        # These lists count from 1.
        ((25, linear(12, [*range(4, 25, 4), 25], 25)), (4, linear(3, [3, 4], 4))),
        (
            (12, {"layer_types": [SLIDING, SLIDING, FULL] * 4, "num_kv_shared_layers": 6}),
            (
                5,
                {"layer_types": [SLIDING, FULL, SLIDING, FULL, FULL], "num_kv_shared_layers": 3},
            ),
        ),
        (
            (6, {"moe_layer_freq": [0] + [1] * 5, "sparse_attention_config": {"a_freq": [0, 0, 0, 1, 1, 1]}}),
            (4, {"moe_layer_freq": [0, 1, 1, 1], "sparse_attention_config": {"a_freq": [0, 0, 1, 1]}}),
        ),
        # Under a period of unknown meaning each layer keeps its place in it: 19 is the second of three.
        ((20, {"other_interval": 3}), (5, {"other_interval": 3})),
        ((3, {"eos_token_id": [7, 8, 9]}), (2, {"eos_token_id": [7, 8, 9]})),
    ],
)
def test_kinds_of_layer(whole, left):
    assert cut(*whole) == left


def test_a_layer_count_that_is_left_to_sglang_stays_so():
    config = {
        "layers_block_type": ["mamba", "moe"] * 3 + ["attention", "moe"],
        "mtp_layers_block_type": ["moe"],
    }
    assert depth.cut(config).words == "4 of 8 layers"
    assert config == {
        "layers_block_type": ["mamba", "moe", "attention", "moe"],
        "mtp_layers_block_type": ["moe"],
    }


@pytest.mark.parametrize(
    ("names", "layers", "left"),
    [
        (
            ["model.layers.20*", "lm_head", "*.layers.*.gate"],
            2,
            ["model.layers.2*", "lm_head", "*.layers.*.gate"],
        ),
        (["model.layers.7.mlp", "model.layers.9.mlp"], 3, ["model.layers.1.mlp"]),
        (["model.layers.1*"], 3, ["model.layers.1*", "model.layers.2*"]),
        (["mtp.layers.5*", "visual.layers.7.mlp"], 2, ["mtp.layers.5*", "visual.layers.7.mlp"]),
        ([r"re:.*layers\.(5|1[0-2])\.mlp"], 3, [r"re:.*layers\.(?:1)\b\.mlp"]),
        ([r"re:.*layers\.\d+\.mlp"], 2, [r"re:.*layers\.\d+\.mlp"]),
    ],
)
def test_layers_that_a_quantisation_config_names(names, layers, left):
    beside = {"quantization": {"exclude_modules": list(names)}}
    result = cut(20, {"quantization_config": {"ignore": list(names)}}, quantization=beside)
    assert result == (layers, {"quantization_config": {"ignore": left}})
    assert beside == {"quantization": {"exclude_modules": left}}


def test_layers_in_different_formats_are_different_kinds():
    def formats(algorithms):
        named = {f"layers.{number}.mlp": {"quant_algo": name} for number, name in enumerate(algorithms)}
        return {"quantization_config": {"quantized_layers": named}}

    assert cut(9, formats(["FP8"] * 4 + ["NVFP4"] * 5)) == (3, formats(["FP8", "NVFP4", "NVFP4"]))


def test_towers_keep_the_layers_whose_output_is_used():
    towers = {
        "vision_config": {"depth": 27, "deepstack_visual_indexes": [8, 16, 24]},
        "audio_config": {"num_hidden_layers": 12},
    }
    assert cut(2, towers)[1] == {
        "vision_config": {"depth": 5, "deepstack_visual_indexes": [1, 2, 3]},
        "audio_config": {"num_hidden_layers": 2},
    }
    picked = {"vision_feature_layer": 9, "vision_config": {"num_hidden_layers": 12}}
    assert cut(2, picked)[1]["vision_config"] == {"num_hidden_layers": 12}


@pytest.mark.parametrize(
    ("algorithm", "config", "layers", "left"),
    [
        ("EAGLE3", {}, 7, {}),
        (
            "EAGLE3",
            {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 20, 37]}},
            5,
            {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 2, 3]}},
        ),
        (
            "DFLASH",
            {"num_target_layers": 40, "dflash_config": {"target_layer_ids": [9, 30]}},
            4,
            {"num_target_layers": 4, "dflash_config": {"target_layer_ids": [1, 2]}},
        ),
        ("DFLASH", {"num_hidden_layers": 5}, 8, {"num_hidden_layers": 5}),
        ("DSPARK", {"aux_hidden_state_layer_ids": [10, 40]}, 3, {"aux_hidden_state_layer_ids": [2, 3]}),
    ],
)
def test_a_draft_still_finds_the_layers_it_reads(algorithm, config, layers, left):
    assert cut(40, {}, draft=Reader(config, algorithm)) == (layers, {})
    assert config == left


def test_each_pipeline_stage_keeps_two_layers_of_a_uniform_model():
    assert cut(94, {}, pipelines=[2]) == (4, {})


def test_each_pipeline_stage_keeps_its_own_kinds_and_its_ends():
    config = {"num_hidden_layers": 9, "layer_types": [SLIDING, SLIDING, FULL] * 3}
    assert depth.cut(config, pipelines=[1, 2]).layers == [0, 2, 3, 4, 5, 8]
    assert stages.settings(9, [0, 2, 3, 4, 5, 8], 2) == stages.settings(9, [0, 8], 1) == {}
    assert stages.settings(9, [0, 2, 3, 4, 8], 2) == {"SGLANG_PP_LAYER_PARTITION": "3,2"}


def test_layers_that_share_a_cache_are_split_into_stages_whole():
    assert cut(12, {"num_kv_shared_layers": 4}, pipelines=[2]) == (12, {"num_kv_shared_layers": 4})
