"""Reads a model's config.json, and refuses one that cannot be served."""

import json
from pathlib import Path
from typing import Any

from ...common.errors import BadInput

Config = dict[str, Any]
TOWER_DEPTHS = ("num_hidden_layers", "depth", "vt_num_hidden_layers", "encoder_layers")
_NEEDED = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
# Where there is no "num_hidden_layers", SGLang counts the entries of one of these.
_LAYER_LISTS = ("layers_block_type", "hybrid_override_pattern", "layer_types")
_MOST_BYTES = 16 << 20
# Far above any published model. Past these, loading alone would exhaust the machine.
_LIMITS = {
    "num_hidden_layers": 1024,
    "hidden_size": 1 << 17,
    "num_attention_heads": 4096,
    "vocab_size": 1 << 21,
    "max_position_embeddings": 1 << 25,
    **dict.fromkeys(("n_routed_experts", "num_experts", "num_local_experts"), 1 << 14),
}


def read(path: Path) -> Config:
    config = read_json(path)
    if cause := problem(config):
        raise BadInput(f"{path} {cause}")
    return config


def read_json(path: Path) -> Config:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise BadInput(f"{path} is over {_MOST_BYTES >> 20} MiB, too large for a model's config")
        # Given bytes, json tells UTF-8, UTF-16 and byte-order marks apart.
        config = json.loads(path.read_bytes())
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from error
    if not isinstance(config, dict):
        raise BadInput(f"{path} must hold a JSON object")
    return config


def text_part(config: Config) -> Config:
    """The language model's own fields, which a multimodal config nests."""
    nested = (config.get(key) for key in ("text_config", "llm_config", "language_config"))
    return next((part for part in nested if isinstance(part, dict)), config)


def layer_count(text: Config) -> int:
    return int(_with_layer_count(text)["num_hidden_layers"])


def _with_layer_count(text: Config) -> Config:
    listed = [text[key] for key in _LAYER_LISTS if isinstance(text.get(key), (list, str))]
    derived = listed and text.get("num_hidden_layers") is None
    return text | {"num_hidden_layers": len(listed[0])} if derived else text


def problem(config: Config) -> str | None:
    names = config.get("architectures")
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        return 'needs "architectures", a list of model class names'
    if not isinstance(config.get("model_type"), str):
        return 'needs "model_type", a string'
    text = _with_layer_count(text_part(config))
    for key in _NEEDED:
        if key not in text:
            return f'lacks "{key}"'
        if type(text[key]) is not int or text[key] < 1:
            return f'has "{key}": {json.dumps(text[key])}, which must be a positive whole number'
    for key, most in _LIMITS.items():
        if isinstance(text.get(key), int) and text[key] > most:
            return f'has "{key}": {text[key]}, and the check takes at most {most}'
    for name, part in config.items():
        for key in TOWER_DEPTHS if isinstance(part, dict) else ():
            if isinstance(part.get(key), int) and part[key] > (most := _LIMITS["num_hidden_layers"]):
                return f'has "{key}": {part[key]} in "{name}", and the check takes at most {most}'
    layers = text["num_hidden_layers"]
    ratios = text.get("compress_ratios")
    if ratios is not None and not (isinstance(ratios, list) and len(ratios) >= layers):
        return f'needs one entry in "compress_ratios" for each of its {layers} layers'
    return None
