"""Cuts a model down to one layer of each kind. Its widths stay, since SGLang picks kernels by them."""

import bisect
import re
from collections.abc import Iterable, Sequence

from . import layer_fields, layer_names, layer_periods
from .config import TOWER_DEPTHS, Config, layer_count, served_part, text_part
from .draft import Reader
from .layer_periods import Periods

# Something else reads exactly these layers.
_KEEP_ALL = ("dspark_target_layer_ids", "deepstack_visual_indexes")
_TOWER = re.compile(r"(vision|audio|sound)_config")
# These pick a tower's output by its layer. The last two are always there.
_TOWER_OUTPUTS, _LAST_TWO = ("vision_feature_layer", "select_layer"), (None, -1, -2)


def cut(
    config: Config, quantization: Config | None = None, draft: Reader | None = None, stages: int = 1
) -> str | None:
    """Changes `config`, its `hf_quant_config.json` and its draft's config, and says what is left of it."""
    if stages > 1 and not _may_be_split_anywhere(text_part(config)):
        return None
    cuts = [_cut_text(config, quantization, draft or Reader({}), stages), *_cut_towers(served_part(config))]
    return " and ".join(filter(None, cuts)) or None


def _may_be_split_anywhere(text: Config) -> bool:
    """Where kinds of layer take turns, a pipeline's stages must keep their own mix of them."""
    total, periods = layer_count(text), layer_periods.read(text)
    later = range(total // 2, total)
    return len({(layer_fields.kind(text, total, n), layer_periods.kind(periods, n)) for n in later}) == 1


def _cut_text(config: Config, quantization: Config | None, draft: Reader, stages: int) -> str | None:
    text = text_part(config)
    total = layer_count(text)
    holders = [config] if text is config else [config, text]
    stored = [part.get(key) for part in holders for key in ("quantization_config", "compression_config")]
    stored.append(quantization)
    least = max(draft.least_depth, 2 * stages if stages > 1 else 0)
    kept = _cut_stack(text, total, layer_names.kinds(stored, total), draft.layers(), least)
    if len(kept) == total:
        return None
    for part in holders:
        if part.get("num_hidden_layers") is not None:
            part["num_hidden_layers"] = len(kept)
    # An MTP layer is numbered as if it followed the last.
    following = range(total, total + max(text.get("num_nextn_predict_layers") or 0, 1))
    numbers = {layer: place for place, layer in enumerate([*kept, *following])}
    layer_names.renumber(stored, numbers)
    draft.renumber(numbers, len(kept))
    return f"{len(kept)} of {total} layers"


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
    fields: Config, total: int, storage: Sequence[object], read: Iterable[int] = (), least: int = 0
) -> list[int]:
    """Rewrites all the fields but the layer count, and returns the layers that are kept."""
    periods = layer_periods.read(fields)
    phases = [layer_periods.kind(periods, layer) for layer in range(total)]
    first_of_kind = {
        (layer_fields.kind(fields, total, layer), phases[layer], storage[layer]): layer
        for layer in reversed(range(total))
    }
    named = (layer for key in _KEEP_ALL for layer in fields.get(key) or ())
    needed = {*first_of_kind.values(), total - 1, *read, *named} & set(range(total))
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
