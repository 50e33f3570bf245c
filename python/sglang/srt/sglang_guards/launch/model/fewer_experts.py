"""Cuts a model's expert count and lookup tables, so that its random weights fit on one card."""

import math

from .config import Config, text_part
from .config_fields import CHOSEN_EXPERT_COUNTS, EXPERT_COUNTS

_LEAST_EXPERTS = 16
_ENGRAM_BUCKETS = 4096


def cut(config: Config, expert_ranks: int) -> list[str]:
    """Changes `config`, and says what is left of it."""
    text, left = text_part(config), []
    # Grouped routing scores each group by its two best experts.
    share = math.lcm(expert_ranks, 2 * (text.get("n_group") or 1))
    chosen = max(text.get(key) or 0 for key in CHOSEN_EXPERT_COUNTS)
    experts = share * math.ceil(max(_LEAST_EXPERTS, 2 * chosen) / share)
    for key in (*EXPERT_COUNTS, "dspark_n_routed_experts"):
        if isinstance(text.get(key), int) and text[key] > experts:
            left += [] if key.startswith("dspark") else [f"{experts} of {text[key]} experts"]
            text[key] = experts
    if text.get("engram_layer_ids") and text["engram_vocab_size"] > _ENGRAM_BUCKETS:
        rows = _engram_rows(text)
        left.append(f"{sum(rows):,} of {sum(text['engram_num_embeddings']):,} Engram rows")
        text.update(engram_vocab_size=_ENGRAM_BUCKETS, engram_num_embeddings=rows)
    return left


def _engram_rows(text: Config) -> list[int]:
    """Every hash column of every layer has a prime number of rows, each the next after the last."""
    from sympy import nextprime

    columns = (text["engram_max_ngram_size"] - 1) * text["engram_n_heads"]
    prime = _ENGRAM_BUCKETS - 1
    return [sum(prime := nextprime(prime) for _ in range(columns)) for _ in text["engram_layer_ids"]]
