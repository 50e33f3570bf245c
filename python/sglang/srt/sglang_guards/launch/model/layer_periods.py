"""The fields of a config that say "every n-th layer is different"."""

import itertools
import re
from collections.abc import Iterator

from .config import Config

Periods = dict[str, int]

_PERIODIC = re.compile(r".*(_freq|_step|_interval|_period|_every|_every_n_layers|_window_pattern)")
_ALSO_PERIODIC = ("attn_res_block_size", "layer_group_size", "cli_factor", "cla_share_factor")
# The marked layers are those where the layer's number plus this is a multiple of the period.
_SHIFT = {
    "full_attention_interval": 1,
    "decoder_sparse_step": 1,
    "moe_layer_freq": 0,
    "attn_res_block_size": 0,
}
# Sparse attention: the layers before the offset each run the indexer, and then every n-th does.
_INDEXER, _INDEXER_OFFSET, _USUAL_OFFSET = "index_topk_freq", "index_skip_topk_offset", 2
# Published models have a few dozen. Several long periods together would have billions.
_MOST_ALTERNATIVES = 256


def read(fields: Config) -> Periods:
    periods = {
        key: value
        for key, value in fields.items()
        if (_PERIODIC.fullmatch(key) or key in _ALSO_PERIODIC) and isinstance(value, int) and value > 1
    }
    if _INDEXER in periods and isinstance(fields.get(_INDEXER_OFFSET), int):
        periods[_INDEXER_OFFSET] = fields[_INDEXER_OFFSET]
    return periods


def kind(periods: Periods, layer: int) -> tuple[int, ...]:
    facts: list[int] = []
    for key, period in periods.items():
        if key == _INDEXER:
            facts.append(max(layer + 1 - periods.get(_INDEXER_OFFSET, _USUAL_OFFSET), 0) % period == 0)
        elif key in _SHIFT:
            facts.append((layer + _SHIFT[key]) % period == 0)
        elif key != _INDEXER_OFFSET:
            # Which layer of a period is marked is not known, so each has to keep its place in it.
            facts.append(layer % period)
    return tuple(facts)


def alternatives(periods: Periods, total: int) -> Iterator[Periods]:
    """The model's own periods, and then shorter ones where it is known what they mean."""

    def choices(key: str, value: int) -> list[int]:
        least = 1 if key == _INDEXER_OFFSET else 2 if key == _INDEXER or key in _SHIFT else value
        return [value, *range(least, min(value, total))]

    combinations = itertools.product(*itertools.starmap(choices, periods.items()))
    for values in itertools.islice(combinations, _MOST_ALTERNATIVES):
        yield dict(zip(periods, values, strict=True))
