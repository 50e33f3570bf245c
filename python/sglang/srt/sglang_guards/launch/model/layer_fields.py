"""The fields of a config that tell layers apart by naming or listing them."""

import re
from typing import Any

from .config import Config

# Fields that say "the first n layers are different", or the last n.
_LEADING = ("num_hash_layers", "first_k_dense_replace", "num_dense_layers", "max_window_layers")
_TRAILING = ("num_kv_shared_layers",)
# Lists that have an entry for each layer that another list names.
_FOLLOWS = {"engram_num_embeddings": "engram_layer_ids"}
_SECTION = re.compile(r".*att(n|ention)_config")
# In a deeper model, no list is as long as the layers by chance.
_SHALLOW = 8
_MOST_DRAFT_LAYERS = 4


def kind(fields: Config, total: int, layer: int) -> str:
    """The same for two layers if these fields do not tell them apart."""
    facts: list[object] = []
    first = _first_number(fields, total)
    for key, value in _about_own_layers(fields):
        if _SECTION.fullmatch(key) and isinstance(value, dict):
            facts.append(kind(value, total, layer))
        elif _is_per_layer(key, value, total):
            facts.append(value[layer])
        elif _names_layers(key, value):
            facts.append(layer + first in value)
        elif _is_keyed_by_layer(key, value):
            facts += [entry for number, entry in value.items() if int(number) == layer]
        elif key.endswith("layer_id") and isinstance(value, int):
            facts += [layer == value, layer < value]
        elif key in _LEADING and isinstance(value, int):
            facts.append(layer < value)
        elif key in _TRAILING and isinstance(value, int):
            facts.append(layer >= total - value)
    return repr(facts)


def keep(fields: Config, total: int, kept: list[int]) -> None:
    """Rewrites the fields for a model of the `kept` layers alone."""
    first, before = _first_number(fields, total), dict(fields)
    for key, value in _about_own_layers(before):
        if _SECTION.fullmatch(key) and isinstance(value, dict):
            keep(value, total, kept)
        elif isinstance(before.get(_FOLLOWS.get(key, "")), list) and isinstance(value, list):
            fields[key] = [
                item for item, layer in zip(value, before[_FOLLOWS[key]], strict=False) if layer in kept
            ]
        elif _is_per_layer(key, value, total):
            # Entries past the last layer belong to the draft model.
            entries = [value[layer] for layer in kept] + list(value[total:])
            fields[key] = "".join(entries) if isinstance(value, str) else entries
        elif _names_layers(key, value):
            fields[key] = [kept.index(number - first) + first for number in value if number - first in kept]
        elif _is_keyed_by_layer(key, value):
            fields[key] = {str(kept.index(int(n))): entry for n, entry in value.items() if int(n) in kept}
        elif key.endswith("layer_id") and value in kept:
            fields[key] = kept.index(value)
        elif key in _LEADING and isinstance(value, int):
            fields[key] = sum(layer < value for layer in kept)
        elif key in _TRAILING and isinstance(value, int):
            fields[key] = sum(layer >= total - value for layer in kept)


def _about_own_layers(fields: Config) -> list[tuple[str, Any]]:
    return [(key, value) for key, value in fields.items() if not re.search("^mtp_|token_id", key)]


def _first_number(fields: Config, total: int) -> int:
    """Lists that share out all the layers among them may count from 1."""
    named = {number for key, value in fields.items() if _names_layers(key, value) for number in value}
    return int(named == set(range(1, total + 1)))


def _names_layers(key: str, value: Any) -> bool:
    named = key.endswith(("layer_ids", "_layers", "_indexes", "_indices"))
    return named and isinstance(value, list) and all(isinstance(number, int) for number in value)


def _is_per_layer(key: str, value: Any, total: int) -> bool:
    if isinstance(value, str):
        return key.endswith("pattern") and len(value) == total
    if not isinstance(value, list) or len(value) < total:
        return False
    if _names_layers(key, value):
        return len(set(value)) < len(value)
    named = key.endswith(("ratios", "_types", "pattern", "_type", "per_layer", "_freq", "_list"))
    return named or (total > _SHALLOW and len(value) <= total + _MOST_DRAFT_LAYERS)


def _is_keyed_by_layer(key: str, value: Any) -> bool:
    return "layer" in key and isinstance(value, dict) and all(number.isdecimal() for number in value)
