"""Makes up LoRA adapters, of the ranks and targets that the command or the adapters' own configs state."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..common.errors import BadInput
from .hooks.made_up_adapters import MADE_UP
from .server.serve_args import ServeArgs

_PATHS, _RANK, _TARGETS = "--lora-paths", "--max-lora-rank", "--lora-target-modules"
_CONFIG = "adapter_config.json"
_USUAL_RANK, _USUAL_SLOTS = 16, 8
_USUAL_TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj"]


class _Given(msgspec.Struct):
    lora_name: str
    lora_path: str
    pinned: Any = False


class _Config(msgspec.Struct):
    r: Annotated[int, msgspec.Meta(ge=1, le=1 << 14)]
    target_modules: list[str] | str
    use_dora: bool = False


@dataclass
class _Stated:
    """What the command says of every adapter."""

    rank: int | None
    targets: list[str] = field(default_factory=list)

    def config(self, rank_divisor: int = 1) -> _Config:
        targets = "all-linear" if "all" in self.targets else self.targets or _USUAL_TARGETS
        return _Config(max(1, (self.rank or _USUAL_RANK) // rank_divisor), targets)


def names(args: ServeArgs) -> list[str]:
    return [each.lora_name for each in _given(args)]


def place(args: ServeArgs, folder: Path, has_weights: bool) -> None:
    """Only a model that runs whole, with its own weights, can take the adapters that were trained for it."""
    stated = _Stated(args.count(_RANK) if _RANK in args.options else None, args.options.get(_TARGETS, []))
    if given := _given(args):
        chosen = [(each, _stand_in(each, stated, args, has_weights)) for each in given]
    elif "--enable-lora" in args.options and stated.rank and stated.targets:
        chosen = _for_empty_slots(args, stated)
    else:
        return
    for number, (adapter, config) in enumerate(chosen):
        if config:
            (path := folder / "adapters" / str(number)).mkdir(parents=True)
            fixed = {"peft_type": "LORA", "lora_alpha": config.r, MADE_UP: True}
            (path / _CONFIG).write_text(json.dumps(msgspec.structs.asdict(config) | fixed))
            adapter.lora_path = str(path)
    if made_up := [adapter.lora_name for adapter, config in chosen if config]:
        args.options[_PATHS] = [msgspec.json.encode(adapter).decode() for adapter, _ in chosen]
        args.notes.append(f"These LoRA adapters were made up, and hold zeros: {', '.join(made_up)}.")


def _given(args: ServeArgs) -> list[_Given]:
    """In any of SGLang's three forms: PATH, NAME=PATH, or a JSON object."""
    given = []
    for word in map(str.strip, args.options.get(_PATHS, ())):
        if word.startswith("{") and word.endswith("}"):
            try:
                given.append(msgspec.json.decode(word, type=_Given))
            except msgspec.DecodeError as error:
                raise BadInput(f"{_PATHS} has an entry that SGLang cannot read: {error}") from None
        else:
            name, has_name, path = word.partition("=")
            given.append(_Given(name, path if has_name else name))
    return given


def _stand_in(adapter: _Given, stated: _Stated, args: ServeArgs, has_weights: bool) -> _Config | None:
    """None if the adapter itself can be loaded."""
    file = Path(adapter.lora_path, _CONFIG)
    if not os.path.isfile(file):
        config = stated.config()
        guessed = [f"rank {config.r}"] * (not stated.rank) + ["attention's projections"] * (
            not stated.targets
        )
        if guessed:
            args.notes.append(
                f"The adapter {adapter.lora_name} has no {_CONFIG} here, so it got {' and '.join(guessed)}:"
                f" state them with {_RANK} and {_TARGETS}."
            )
        return config
    if has_weights and any(file.parent.glob("adapter_model.*")):
        return None
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Config)
    except (msgspec.DecodeError, OSError) as error:
        raise BadInput(f"cannot read {file}: {error}") from None


def _for_empty_slots(args: ServeArgs, stated: _Stated) -> list[tuple[_Given, _Config | None]]:
    """For a server that would be given its adapters while it runs. DP attention takes only pinned ones."""
    pinned = args.layout().attention_dp > 1
    slots = next(map(args.count, args.matching("^--max-(device-loras|loras-per-batch)$")), _USUAL_SLOTS)
    # Requests without an adapter need a slot that is not pinned.
    return [
        (_Given(f"made-up-{number}", "", pinned), stated.config(rank_divisor=number))
        for number in (1, 2)[: slots - pinned]
    ]
