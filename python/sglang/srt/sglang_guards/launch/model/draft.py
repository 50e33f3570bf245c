"""What a separate draft model reads of its target's layers, which a cut has to leave it."""

from collections.abc import Iterator
from dataclasses import dataclass

from .config import Config

# Lists of the target's layers, each with the number that it gives the first layer's output.
_LISTS = {
    "eagle_aux_hidden_state_layer_ids": 0,
    "target_layer_ids": 0,
    "dspark_target_layer_ids": 0,
    "aux_hidden_state_layer_ids": 1,
}
_TARGET_DEPTHS = ("num_target_layers", "target_num_hidden_layers")
# Left to itself, SGLang spreads a draft's inputs from the target's start to this many layers from its end.
_MARGIN = 3
# EAGLE3 then reads the third layer, the middle one and that one, and they have to differ.
_EAGLE3_DEPTH = 7


@dataclass
class Reader:
    config: Config
    algorithm: str = ""

    def layers(self) -> list[int]:
        return [number - _LISTS[key] for part, key in self._lists() for number in part[key]]

    @property
    def least_depth(self) -> int:
        if self.algorithm == "EAGLE3":
            named = any(part is self.config.get("eagle_config") for part, _ in self._lists())
            return 0 if named else _EAGLE3_DEPTH
        if self.algorithm in ("DFLASH", "DSPARK") and not self.layers():
            # One input for each of the draft's own layers.
            depths = (part.get("num_hidden_layers") for part in _sections(self.config))
            return next((depth + _MARGIN for depth in depths if isinstance(depth, int)), 0)
        return 0

    def renumber(self, numbers: dict[int, int], depth: int) -> None:
        for part, key in self._lists():
            first = _LISTS[key]
            part[key] = [numbers.get(number - first, number - first) + first for number in part[key]]
        for part in _sections(self.config):
            part.update({key: depth for key in _TARGET_DEPTHS if key in part})

    def _lists(self) -> Iterator[tuple[Config, str]]:
        for part in _sections(self.config):
            for key in _LISTS:
                if isinstance(part.get(key), list) and all(isinstance(number, int) for number in part[key]):
                    yield part, key


def _sections(config: Config) -> Iterator[Config]:
    yield config
    for value in config.values():
        if isinstance(value, dict):
            yield from _sections(value)
