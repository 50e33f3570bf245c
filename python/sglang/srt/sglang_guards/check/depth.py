"""Cuts a model down to one layer of each kind. Its widths stay, since SGLang picks kernels by them."""

from typing import Any

from .config import Config, text_part

# Fields that say "the first n layers are different".
_LEADING = ("num_hash_layers", "first_k_dense_replace")
# Fields that say "every n-th layer is different", which no list of kept layers could express.
_PERIODIC = ("_freq", "_step", "_interval", "_period")
# Lists that have an entry for each layer that another list names.
_FOLLOWS = {"engram_num_embeddings": "engram_layer_ids"}
# A draft model reads exactly these layers.
_KEEP_ALL = ("dspark_target_layer_ids",)
_VISION_LAYERS = 2


def cut(config: Config) -> str | None:
    """Changes `config`, and says what is left of it."""
    text = text_part(config)
    total = text["num_hidden_layers"]
    if any(key.endswith(_PERIODIC) and value not in (None, 0, 1) for key, value in text.items()):
        return None
    first_of_kind = {_kind(text, layer): layer for layer in reversed(range(total))}
    kept = {*first_of_kind.values(), total - 1, *(n for key in _KEEP_ALL for n in text.get(key) or ())}
    kept = {layer for layer in kept if layer in range(total)}
    cuts = []
    if len(kept) < total:
        _keep(text, sorted(kept))
        cuts.append(f"{len(kept)} of {total} layers")
    vision = config.get("vision_config")
    for key in ("num_hidden_layers", "depth") if config["model_type"].startswith("deepseek") else ():
        if isinstance(vision, dict) and isinstance(vision.get(key), int) and vision[key] > _VISION_LAYERS:
            cuts.append(f"{_VISION_LAYERS} of {vision[key]} vision layers")
            vision[key] = _VISION_LAYERS
    return " and ".join(cuts) or None


def _names_layers(key: str, value: Any) -> bool:
    return isinstance(value, list) and key.endswith(("layer_ids", "_layers"))


def _is_per_layer(key: str, value: Any, total: int) -> bool:
    if isinstance(value, str):
        return key.endswith("pattern") and len(value) == total
    named = key.endswith(("ratios", "_types", "pattern", "_type", "per_layer"))
    return isinstance(value, list) and named and len(value) >= total


def _kind(text: Config, layer: int) -> tuple[str, ...]:
    facts = []
    for key, value in text.items():
        if _names_layers(key, value):
            facts.append(layer in value)
        elif _is_per_layer(key, value, text["num_hidden_layers"]):
            facts.append(value[layer])
        elif key.endswith("layer_id") and isinstance(value, int):
            facts += [layer == value, layer < value]
        elif key in _LEADING and isinstance(value, int):
            facts.append(layer < value)
    return tuple(map(repr, facts))


def _keep(text: Config, kept: list[int]) -> None:
    total, before = text["num_hidden_layers"], dict(text)
    for key, value in before.items():
        if isinstance(before.get(_FOLLOWS.get(key, "")), list) and isinstance(value, list):
            text[key] = [
                item for item, layer in zip(value, before[_FOLLOWS[key]], strict=False) if layer in kept
            ]
        elif _names_layers(key, value):
            text[key] = [kept.index(layer) for layer in value if layer in kept]
        elif _is_per_layer(key, value, total):
            # Entries past the last layer belong to the draft model.
            entries = [value[layer] for layer in kept] + list(value[total:])
            text[key] = "".join(entries) if isinstance(value, str) else entries
        elif key.endswith("layer_id") and value in kept:
            text[key] = kept.index(value)
        elif key in _LEADING and isinstance(value, int):
            text[key] = sum(layer < value for layer in kept)
    text["num_hidden_layers"] = len(kept)
