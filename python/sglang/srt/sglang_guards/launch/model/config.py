"""Reads a model's config.json, and refuses one that cannot be served."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ...common import inputs
from ...common.errors import BadInput
from . import config_fields

Config = dict[str, Any]
TOWER_DEPTHS = ("num_hidden_layers", "depth", "vt_num_hidden_layers", "encoder_layers")
# Where there is no "num_hidden_layers", SGLang counts the entries of one of these.
_LAYER_LISTS = ("layers_block_type", "hybrid_override_pattern", "layer_types")
_MOST_BYTES = 16 << 20
_Size = Annotated[int, msgspec.Meta(ge=1)]


def read(path: Path) -> Config:
    config = read_json(path)
    if cause := problem(config):
        raise BadInput(f"{path} {cause}")
    return config


def read_partial(path: Path) -> Config:
    """For a draft's config: drafts come in many formats, and some leave even their sizes to the target."""
    return parse(_content(path), str(path))


def parse(text: str | bytes, source: str) -> Config:
    """Some of a config's fields, such as those that a command overrides."""
    config = _decode(text, source)
    if cause := next(config_fields.problems(config), None):
        raise BadInput(f"{source} {cause}")
    return config


def read_json(path: Path) -> Config:
    return _decode(_content(path), str(path))


def _content(path: Path) -> bytes:
    return inputs.read(path, _MOST_BYTES, "a model's config")


def _decode(text: str | bytes, source: str) -> Config:
    try:
        # Unlike msgspec's parser, json takes the Infinity that transformers writes, and UTF-16.
        return msgspec.convert(json.loads(text), Config)
    except msgspec.ValidationError as error:
        raise BadInput(f"{source} must hold a JSON object") from error
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{source} is not valid JSON: {error}") from error


def served_part(config: Config) -> Config:
    """What holds the towers and the language model. Of a model that also speaks, SGLang serves no more."""
    thinker = config.get("thinker_config")
    return thinker if isinstance(thinker, dict) else config


def text_part(config: Config) -> Config:
    """The language model's own fields, which a multimodal config nests."""
    config = served_part(config)
    nested = (config.get(key) for key in ("text_config", "llm_config", "language_config"))
    return next((part for part in nested if isinstance(part, dict)), config)


def layer_count(text: Config) -> int:
    return int(_with_layer_count(text)["num_hidden_layers"])


def _with_layer_count(text: Config) -> Config:
    listed = [text[key] for key in _LAYER_LISTS if isinstance(text.get(key), (list, str))]
    derived = listed and text.get("num_hidden_layers") is None
    return text | {"num_hidden_layers": len(listed[0])} if derived else text


def problem(config: Config) -> str | None:
    """Why this is not the config of a whole model that the check takes."""
    text = _with_layer_count(text_part(config))
    for part, keys in ((config, ("architectures", "model_type")), (text, config_fields.MAIN_SIZES)):
        for key in keys:
            if part.get(key) in (None, [], ""):
                return f'lacks "{key}"'
    counted = {"num_hidden_layers": text["num_hidden_layers"]}
    if cause := next(config_fields.problems(config), None) or next(config_fields.problems(counted), None):
        return cause
    for key in config_fields.MAIN_SIZES:
        if not config_fields.fits(text[key], _Size):
            return f'has "{key}": {json.dumps(text[key]):.60}, which must be a positive whole number'
    layers = text["num_hidden_layers"]
    ratios = text.get("compress_ratios")
    if ratios is not None and not (isinstance(ratios, list) and len(ratios) >= layers):
        return f'needs one entry in "compress_ratios" for each of its {layers} layers'
    return None
