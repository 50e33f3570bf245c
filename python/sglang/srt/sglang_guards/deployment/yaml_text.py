"""Loads YAML that a user wrote, within bounds."""

from typing import Any

import yaml

# A few aliases can stand for billions of values, or for themselves.
_MOST_VALUES = 1 << 18
_TYPED_SCALARS = ("bool", "int", "float", "timestamp", "value", "binary")


class _Typed(yaml.SafeLoader):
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


class _AsWritten(_Typed):
    """Keeps `0.80`, `on` and `022` as they are: they end up as words of a command."""


for _kind in _TYPED_SCALARS:
    _AsWritten.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda loader, node: node.value)


def _untagged(loader: yaml.SafeLoader, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value


# Compose's, which mostly stand on ports and devices.
for _kind in ("!override", "!reset"):
    _AsWritten.add_constructor(_kind, _untagged)


def documents(text: str, typed: bool = False) -> list[Any]:
    """Raises `yaml.YAMLError`."""
    try:
        return [each for each in yaml.load_all(text, _Typed if typed else _AsWritten) if each is not None]
    except (RecursionError, ValueError, LookupError, AttributeError) as error:
        raise yaml.YAMLError("it is nested too deeply, or a value does not fit its type") from error


def problem(error: yaml.YAMLError) -> str:
    """The error's own text quotes the line, which may hold a key."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return str(error).partition("\n")[0]
