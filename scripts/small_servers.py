"""Model configs that are no preset, and flags, which `options.py` and the tests of whole servers share."""

import json

from sglang_guards.launch.model.presets import PRESETS


def eagle(steps=2, top_k=1):
    """Attention TP 2 splits a request of two steps, which has 3 or 5 tokens, and none of an odd number."""
    tokens = steps + 1 if steps % 2 else steps * top_k + 1
    flags = f"--speculative-algorithm EAGLE --speculative-num-steps {steps} --speculative-eagle-topk {top_k}"
    return f"{flags} --speculative-num-draft-tokens {tokens}"


EAGLE = eagle()
# A decode server that gets no top-k from its prefill server, for a draft model that wants one.
SEEDLESS = '--disaggregation-mode decode --json-model-override-args {"index_share_for_mtp_iteration":true}'
# The target has all-to-all experts and gathers no rows. Its draft model does.
PLAIN_DRAFT = (
    "--moe-a2a-backend deepep --moe-dense-tp-size 1 --enable-dp-lm-head"
    " --speculative-moe-a2a-backend none --speculative-moe-runner-backend triton"
)
LORA = "--enable-lora --max-lora-rank 16 --lora-target-modules qkv_proj o_proj --lora-backend triton"

# The sizes that are left out are SGLang's defaults.
_GLM_TEXT = {
    "model_type": "glm5_next_text",
    "dtype": "bfloat16",
    "vocab_size": 154880,
    "hidden_size": 4096,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "deepseek_sparse_attention"],
    "first_k_dense_replace": 1,
    "gate_lower_bound": -5.0,
    "num_attention_heads": 64,
    "num_key_value_heads": 64,
    "kv_lora_rank": 512,
    "q_lora_rank": 1536,
    "qk_head_dim": 256,
    "qk_nope_head_dim": 256,
    "qk_rope_head_dim": 0,
    "v_head_dim": 256,
    "mla_use_nope": True,
    "index_n_heads": 32,
    "index_head_dim": 128,
    "index_topk": 2048,
    "index_kpool": 4,
    "index_kpool_compress": True,
    "index_kpool_always_select_tail": True,
}
# Gemma 4 26B-A4B, with one layer of each kind.
_GEMMA_TEXT = {
    "model_type": "gemma4_text",
    "dtype": "bfloat16",
    "vocab_size": 262144,
    "hidden_size": 2816,
    "hidden_size_per_layer_input": 0,
    "intermediate_size": 2112,
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_global_key_value_heads": 2,
    "head_dim": 256,
    "global_head_dim": 512,
    "attention_k_eq_v": True,
    "enable_moe_block": True,
    "num_experts": 128,
    "top_k_experts": 8,
    "moe_intermediate_size": 704,
    "final_logit_softcapping": 30.0,
}
CONFIGS = {
    "gemma-4": {"architectures": ["Gemma4ForCausalLM"], **_GEMMA_TEXT},
    "qwen3-next": {
        "architectures": ["Qwen3NextForCausalLM"],
        "model_type": "qwen3_next",
        "dtype": "bfloat16",
        "vocab_size": 151936,
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "num_hidden_layers": 4,
        "full_attention_interval": 4,
        "num_nextn_predict_layers": 1,
    },
    "glm-5.3-flash": {
        "architectures": ["Glm5NextForConditionalGeneration"],
        "model_type": "glm5_next",
        "language_model_only": True,
        "dtype": "bfloat16",
        "text_config": _GLM_TEXT,
        "vision_config": {"model_type": "glm5_next_vision", "depth": 1, "swiglu_limit": 10.0},
    },
    "v3": {
        **{key: value for key, value in PRESETS["v3.2"].items() if not key.startswith("index_")},
        "architectures": ["DeepseekV3ForCausalLM"],
        "model_type": "deepseek_v3",
    },
    "v4.1-text": {key: value for key, value in PRESETS["v4.1-flash"].items() if key != "vision_config"},
    "nemotron-mtp": {
        **PRESETS["nemotron-3-nano"],
        "num_nextn_predict_layers": 1,
        "mtp_hybrid_override_pattern": "*E",
    },
}


def model_arguments(model, folder):
    """The check's arguments for a preset or one of CONFIGS, ready for serve arguments to follow."""
    if model in PRESETS:
        return ["--preset", model, "--"]
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / f"{model}.json").write_text(json.dumps(CONFIGS[model]))
    return ["--", "--model-path", str(path)]
