"""How SGLang splits a model's layers over pipeline stages."""

import itertools
import re

from .config import Config

SETTING = "SGLANG_PP_LAYER_PARTITION"
_SHARED_CACHE = re.compile("kv_source|kv_shared|cla_share")


def split(total: int, stages: int) -> list[range]:
    """Evenly, and the last stages take what is left over."""
    sizes = [total // stages + (stage >= stages - total % stages) for stage in range(stages)]
    return [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def splits_evenly(text: Config) -> bool:
    """Layers that share a cache are kept on one stage."""
    return not any(value for key, value in text.items() if _SHARED_CACHE.search(key))


def settings(total: int, kept: list[int], stages: int) -> dict[str, str]:
    """What makes SGLang give each kept layer to the stage that had it."""
    sizes = [sum(layer in stage for layer in kept) for stage in split(total, stages)]
    is_even = sizes == [*map(len, split(len(kept), stages))]
    return {} if is_even else {SETTING: ",".join(map(str, sizes))}
