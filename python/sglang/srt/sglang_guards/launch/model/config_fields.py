"""The types of the config fields that the check reads, and the largest sizes that it takes."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

EXPERT_COUNTS = ("n_routed_experts", "num_experts", "num_local_experts")
CHOSEN_EXPERT_COUNTS = ("num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts")
MAIN_SIZES = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
MOST_TOKENS, MOST_EXPERTS = 1 << 25, 1 << 14

_ENGRAM_SIZES = ("engram_vocab_size", "engram_max_ngram_size", "engram_n_heads")
# In whichever section of a config they are. Each may also be null.
_TYPES: tuple[tuple[Any, str, tuple[str, ...]], ...] = (
    (
        int,
        "a whole number",
        (
            *CHOSEN_EXPERT_COUNTS,
            *_ENGRAM_SIZES,
            *("engram_compressed_vocab_size", "n_group", "num_nextn_predict_layers", "num_hidden_layers"),
        ),
    ),
    (int | list[int], "a whole number", (*EXPERT_COUNTS, "dspark_n_routed_experts")),
    (
        list[int],
        "a list of whole numbers",
        ("engram_layer_ids", "engram_num_embeddings", "dspark_target_layer_ids", "deepstack_visual_indexes"),
    ),
    (list[str], "a list of model class names", ("architectures",)),
    (str, "a string", ("model_type",)),
    (dict[str, Any], "an object", ("auto_map", "text_config", "vision_config")),
)
_TYPE_OF = {key: (kind | None, wanted) for kind, wanted, keys in _TYPES for key in keys}
# By a field's name, the first that fits. All are far above any published model, and loading one that is
# past them could exhaust the machine.
_LIMITS = {
    r"(\w+_)?(layers|depth|mtp_modules)": 1024,
    r"(\w+_)?experts(_per_tok(en)?)?|[no]_groups?": MOST_EXPERTS,
    r"\w+_heads?|(\w+_)?(patch_size|conv_kernel|conv_kernel_dim|ngram_size)|hc_\w+|expand": 4096,
    r"(\w+_)?(hidden_size|head_dim|rotary_dim|state_size|image_size|topk|topk_blocks)": 1 << 17,
    r"(\w+_)?(intermediate_size|latent_size|dim|rank|block_size|d_model|n_embd)": 1 << 20,
    r"engram_(vocab_size|num_embeddings)": 1 << 32,
    r"(draft_|padded_|engram_compressed_)?vocab_size": 1 << 21,
    r"\w+_position_embeddings|(\w+_)?(seq_len|seq_length|sequence_length|context_length)": MOST_TOKENS,
}
_MOST_NESTING = 32


def problems(config: dict[str, Any]) -> Iterator[str]:
    """Each reads on from the name of the config's file."""
    sections: list[tuple[tuple[str, ...], Any]] = [((), config)]
    for path, section in sections:
        if len(path) > _MOST_NESTING:
            yield f"is nested more than {_MOST_NESTING} deep"
            return
        if isinstance(section, list):
            sections += (((*path, path[-1]), item) for item in section if isinstance(item, (dict, list)))
            continue
        place = f" in {json.dumps(path[-1])}" if path else ""
        for key, value in section.items():
            if cause := _too_large(key, value) or _wrong_type(key, value) or _too_far(key, section):
                yield f"has {json.dumps(key)}: {json.dumps(value):.60}{place}, {cause}"
            # The keys of label2id are a classifier's labels.
            if isinstance(value, (dict, list)) and key != "label2id":
                sections.append(((*path, key), value))
        if section.get("engram_layer_ids"):
            needed = (*_ENGRAM_SIZES, "engram_num_embeddings")
            yield from (f'lacks "{key}"{place}' for key in needed if section.get(key) is None)


def fits(value: object, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError):
        return False
    return True


def _wrong_type(key: str, value: object) -> str | None:
    kind, wanted = _TYPE_OF.get(key, (Any, ""))
    return None if fits(value, kind) else f"which must be {wanted}"


def _too_large(key: str, value: object) -> str | None:
    if not (largest := max(map(_number, value if isinstance(value, list) else [value]), default=0)):
        return None
    most = next((most for names, most in _LIMITS.items() if re.fullmatch(names, key)), largest)
    return f"and the check takes at most {most}" if largest > most else None


def _too_far(key: str, section: dict[str, Any]) -> str | None:
    """SGLang makes a table with a row for each position that the RoPE scaling reaches."""
    if key not in ("rope_scaling", "rope_parameters") or not isinstance(rope := section[key], dict):
        return None
    unscaled = _number(rope.get("original_max_position_embeddings", section.get("max_position_embeddings")))
    too_far = _number(rope.get("factor")) > MOST_TOKENS / min(max(unscaled, 1), MOST_TOKENS)
    return f"and the check takes at most {MOST_TOKENS} positions" if too_far else None


def _number(value: object) -> float:
    return value if isinstance(value, (int, float)) else 0
