"""Reads the YAML file that `--config` names, into the words that SGLang would make of it."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml

from ...common.errors import BadInput

MOST_BYTES = 1 << 16
# A few aliases can stand for billions of values, or for themselves.
_MOST_VALUES = 1 << 16
# What a process can be given as an argument.
_Word = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$", max_length=MOST_BYTES)]


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        nodes = [node]
        for each in nodes:
            if isinstance(each, yaml.MappingNode):
                nodes += (part for pair in each.value for part in pair)
            elif isinstance(each, yaml.SequenceNode):
                nodes += each.value
            if len(nodes) > _MOST_VALUES:
                problem = f"an alias refers to itself, or the aliases stand for over {_MOST_VALUES} values"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=each.start_mark)
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError) as error:
            problem = f"YAML takes the value for a {node.tag.rpartition(':')[2]}, which it is not: quote it"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error


def read(path: Path) -> dict[str, list[str] | None]:
    """The values of each key, and None for one that is switched off."""
    try:
        stored = msgspec.convert(_load(path), dict[str, Any])
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(f"--config {path} must map option names to values: {error}") from error
    options = {}
    for key, value in stored.items():
        try:
            options[key] = msgspec.convert(_words(value), list[_Word] | None)
            "".join([key, *(options[key] or ())]).encode()  # YAML can spell half a character.
        except (TypeError, ValueError, RecursionError) as error:
            raise BadInput(f"--config {path}: the value of {key!r} cannot be an argument: {error}") from error
    return options


def _load(path: Path) -> object:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise BadInput(f"--config {path} is over {MOST_BYTES >> 10} KiB, too large for a list of options")
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        # Its own text quotes the line, which may hold a key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(f"cannot read --config {path}{line}: {error.problem}") from error
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise BadInput(f"cannot read --config {path}: {error}") from error


def _words(value: object) -> list[str] | None:
    if value is None or value is False or value == []:
        return None
    items = [] if value is True else value if isinstance(value, list) else [value]
    return [json.dumps(item) if isinstance(item, dict) else str(item) for item in items]
