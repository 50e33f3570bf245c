"""Makes up a draft model of the usual build for its algorithm, at its target's sizes."""

from .config import Config, layer_count, text_part

_HEAD = 128


def config(target: Config, algorithm: str) -> Config | None:
    """None for an algorithm whose drafts have no usual build."""
    text = text_part(target)
    width, vocabulary, depth = text["hidden_size"], text["vocab_size"], layer_count(text)
    dense = {
        "dtype": "bfloat16",
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "vocab_size": vocabulary,
        "num_hidden_layers": 1,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": _HEAD,
        "max_position_embeddings": text.get("max_position_embeddings") or 1 << 20,
        "tie_word_embeddings": False,
    }
    # These fill in a whole block of masked tokens at once.
    in_blocks = dense | {"model_type": "qwen3", "block_size": 8, "num_target_layers": depth}
    inputs = {"mask_token_id": vocabulary - 1, "target_layer_ids": [max(depth // 2 - 1, 0)]}
    return {
        "EAGLE3": dense
        | {
            "architectures": ["LlamaForCausalLMEagle3"],
            "model_type": "llama",
            "draft_vocab_size": vocabulary,
        },
        "DFLASH": in_blocks | {"architectures": ["DFlashDraftModel"], "dflash_config": inputs},
        "DSPARK": in_blocks
        | inputs
        | {"architectures": ["DSparkDraftModel"], "markov_rank": 256, "markov_head_type": "vanilla"},
    }.get(algorithm)
