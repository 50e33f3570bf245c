"""Cuts a model down to one layer of each kind. Its widths stay, since SGLang picks kernels by them."""

import bisect
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import layer_fields, layer_names, layer_periods, stages
from .config import TOWER_DEPTHS, Config, layer_count, served_part, text_part
from .draft import Reader
from .layer_periods import Periods

# Something else reads exactly these layers.
_KEEP_ALL = ("dspark_target_layer_ids", "deepstack_visual_indexes")
_TOWER = re.compile(r"(vision|audio|sound)_config")
# These pick a tower's output by its layer. The last two are always there.
_TOWER_OUTPUTS, _LAST_TWO = ("vision_feature_layer", "select_layer"), (None, -1, -2)


class Cut(NamedTuple):
    words: str  # What is left. Empty if all is.
    layers: list[int]  # Those of the text model that are kept.


def cut(
    config: Config,
    quantization: Config | None = None,
    draft: Reader | None = None,
    pipelines: Iterable[int] = (),
) -> Cut:
    """Changes `config`, its `hf_quant_config.json` and its draft's config.

    `pipelines` has the number of stages of each server that will run it.
    """
    text = text_part(config)
    total = layer_count(text)
    parts = [stage for count in pipelines if count > 1 for stage in stages.split(total, count)]
    if parts and not (stages.splits_evenly(text) and all(parts)):
        return Cut("", [*range(total)])
    kept = _cut_text(config, quantization, draft or Reader({}), parts)
    cuts = [f"{len(kept)} of {total} layers"] * (len(kept) < total) + [*_cut_towers(served_part(config))]
    return Cut(" and ".join(cuts), kept)


def _cut_text(config: Config, quantization: Config | None, draft: Reader, parts: list[range]) -> list[int]:
    text = text_part(config)
    total = layer_count(text)
    holders = [config] if text is config else [config, text]
    stored = [part.get(key) for part in holders for key in ("quantization_config", "compression_config")]
    stored.append(quantization)
    kept = _cut_stack(text, total, layer_names.kinds(stored, total), draft.layers(), draft.least_depth, parts)
    if len(kept) == total:
        return kept
    for part in holders:
        if part.get("num_hidden_layers") is not None:
            part["num_hidden_layers"] = len(kept)
    # An MTP layer is numbered as if it followed the last.
    following = range(total, total + max(text.get("num_nextn_predict_layers") or 0, 1))
    numbers = {layer: place for place, layer in enumerate([*kept, *following])}
    layer_names.renumber(stored, numbers)
    draft.renumber(numbers, len(kept))
    return kept


def _cut_towers(config: Config) -> Iterable[str]:
    if any(config.get(key) not in _LAST_TWO for key in _TOWER_OUTPUTS):
        return
    for name, tower in config.items():
        if (sense := _TOWER.fullmatch(name)) and isinstance(tower, dict):
            keys = [key for key in TOWER_DEPTHS if isinstance(tower.get(key), int) and tower[key] > 2]
            total = tower[keys[0]] if keys else 0
            if keys and len(kept := _cut_stack(tower, total, [None] * total)) < total:
                tower.update(dict.fromkeys(keys, len(kept)))
                yield f"{len(kept)} of {total} {sense[1]} layers"


def _cut_stack(
    fields: Config,
    total: int,
    storage: Sequence[object],
    read: Iterable[int] = (),
    least: int = 0,
    parts: Sequence[range] = (),
) -> list[int]:
    """Rewrites all the fields but the layer count, and returns the layers that are kept.

    Each of the `parts`, a pipeline's stages, keeps its own mix of kinds and the layers at its two ends.
    """
    periods = layer_periods.read(fields)
    phases = [layer_periods.kind(periods, layer) for layer in range(total)]
    first_of_kind = {
        (part, layer_fields.kind(fields, total, layer), phases[layer], storage[layer]): layer
        for part in parts or [range(total)]
        for layer in reversed(part)
    }
    named = (layer for key in _KEEP_ALL for layer in fields.get(key) or ())
    needed = {*first_of_kind.values(), total - 1, *(part[-1] for part in parts), *read, *named} & set(
        range(total)
    )
    needed.update(sorted(set(range(total)) - needed)[: max(least - len(needed), 0)])
    kept, new_periods = min(
        ((_fill(sorted(needed), phases, new), new) for new in layer_periods.alternatives(periods, total)),
        key=lambda choice: len(choice[0]),
    )
    if len(kept) < total:
        layer_fields.keep(fields, total, kept)
        fields.update(new_periods)
    return kept


def _fill(needed: list[int], phases: list[tuple[int, ...]], periods: Periods) -> list[int]:
    """The fewest layers, `needed` among them, that `periods` gives the `phases` they had. Else all."""
    runs: dict[int, list[int]] = {-1: []}  # By their last layer.
    for place in range(len(phases)):
        phase = layer_periods.kind(periods, place)
        longer: dict[int, list[int]] = {}
        for last, run in runs.items():
            due = needed[bisect.bisect(needed, last)]
            filler = next((layer for layer in range(last + 1, due) if phases[layer] == phase), due)
            longer |= {layer: [*run, layer] for layer in (filler, due) if phases[layer] == phase}
        if needed[-1] in longer:
            return longer[needed[-1]]
        runs = longer
    return list(range(len(phases)))
