"""Faults that people reported to SGLang, with their commands. FlashInfer's two are in test_models.py."""

import json
import re

import pytest

pytestmark = pytest.mark.long

DP2 = "--dp-size 2 --enable-dp-attention"


@pytest.fixture
def pooled_indexer(tmp_path):
    """The config of a GLM-5.3-Flash with two layers. The sizes that are left out are SGLang's defaults."""
    text = {"model_type": "glm5_next_text", "dtype": "bfloat16", "vocab_size": 154880, "hidden_size": 4096}
    text |= {"num_hidden_layers": 2, "layer_types": ["linear_attention", "deepseek_sparse_attention"]}
    text |= {"num_attention_heads": 64, "num_key_value_heads": 64, "kv_lora_rank": 512, "q_lora_rank": 1536}
    text |= {"qk_head_dim": 256, "qk_nope_head_dim": 256, "qk_rope_head_dim": 0, "v_head_dim": 256}
    text |= {"mla_use_nope": True, "gate_lower_bound": -5.0, "first_k_dense_replace": 1}
    text |= {"index_n_heads": 32, "index_head_dim": 128, "index_topk": 2048, "index_kpool": 4}
    text |= {"index_kpool_compress": True, "index_kpool_always_select_tail": True}
    config = {"architectures": ["Glm5NextForConditionalGeneration"], "model_type": "glm5_next"}
    config |= {"language_model_only": True, "dtype": "bfloat16", "text_config": text}
    config |= {"vision_config": {"model_type": "glm5_next_vision", "depth": 1, "swiglu_limit": 10.0}}
    (path := tmp_path / "glm.json").write_text(json.dumps(config))
    return path


def test_unequal_prompts_in_a_prefill_graph(check, pooled_indexer):
    """https://github.com/sgl-project/sglang/issues/40629"""
    serve = f"-- --tp 2 {DP2} --ep-size 2 --cuda-graph-backend-prefill breakable --model-path"
    command = "--sglang 0.5.20 --gpu b200 --no-shrink", serve, pooled_indexer
    fault = check("--stock", *command).fault
    assert "/kpool_prefill_cuda_graph.py:" in fault["where"] and fault["patch"] == "kpool-graph-padding"
    assert check(*command).passed


def test_negative_lengths_in_a_draft_graph(check, plant):
    """https://github.com/sgl-project/sglang/issues/30378, with its fix taken out again."""
    serve = f"--gpu b200 --no-shrink --preset v3.2 -- --tp 2 {DP2} --speculative-algorithm EAGLE"
    serve += " --speculative-num-steps 5 --speculative-eagle-topk 1 --speculative-num-draft-tokens 6"
    root, _ = plant("0.5.20", "srt/managers/scheduler.py", "self.forward_ct += 1", "pass")
    for name in ("dsa_metadata.py", "pad.py"):
        file = root / "sglang/kernels/ops/attention" / name
        text, count = re.subn(r"tl\.maximum\((expanded_seq|start \+ offs), 0\)", r"\1", file.read_text())
        assert count == 1
        file.unlink()
        file.write_text(text)
    assert re.search(
        r"negative length -\d+ .*, which \w+ made", check("--sglang", root, serve).fault["message"]
    )
    assert check("--sglang 0.5.20", serve).passed


def test_attention_leaves_pad_rows_unwritten(check, dense_mla):
    """https://github.com/sgl-project/sglang/issues/28487"""
    serve = f"-- --tp 4 {DP2} --attention-backend fa3 --cuda-graph-backend-prefill disabled --model-path"

    def places(*options):
        warnings = check("--sglang 0.5.21", *options, serve, dense_mla).passed["warnings"]
        return [each["where"] for each in warnings if each["kind"] == "unwritten-rows"]

    assert any("/flashattention_backend.py:" in place for place in places("--stock"))
    assert places() == []
