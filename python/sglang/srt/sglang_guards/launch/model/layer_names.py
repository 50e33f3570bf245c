"""Layer numbers inside module names, by which a quantisation config says what is stored how."""

import fnmatch
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

_REGEX = "re:"
# What follows `layers.` in a plain name or a glob, and in a regular expression.
_IN_GLOB = re.compile(r"(?<=\blayers\.)(?=[*?\[]*\d)[\d*?\[\]-]+(?=\.|$)")
_IN_REGEX = re.compile(
    r"(?:(?<=layers\.)|(?<=layers\\\.)|(?<=layers\[\.\]))"
    r"(?:(?:\d|\\d|\[[\d-]+\]|\((?:\?:)?(?:[\d|?*+,{}\[\]-]|\\d)+\))(?:[?*+]|\{[\d,]+\})?)+"
)
# These count their layers for themselves.
_OTHER_STACK = re.compile("mtp|vision|visual|audio|encoder")


def kinds(quantization: Any, total: int) -> list[frozenset[str]]:
    """For each layer, all that is said of it, with its number left out."""
    said = defaultdict(set)
    for place, name, setting in _names(quantization, ""):
        for found in _selectors(name):
            fact = f"{place} {name[: found.start()]} {name[found.end() :].strip('.*')} {setting}"
            for layer in _selected(found, total):
                said[layer].add(fact)
    return [frozenset(said[layer]) for layer in range(total)]


def renumber(quantization: Any, numbers: dict[int, int]) -> None:
    """`numbers` gives each kept layer's new number. What is said of the others is dropped."""
    if isinstance(quantization, dict):
        entries = list(quantization.items())
        quantization.clear()
        for name, setting in entries:
            renumber(setting, numbers)
            quantization.update(dict.fromkeys(_renamed(name, numbers), setting))
    elif isinstance(quantization, list):
        for item in quantization:
            renumber(item, numbers)
        quantization[:] = [
            new for item in quantization for new in (_renamed(item, numbers) if type(item) is str else [item])
        ]


def _names(part: Any, place: str) -> Iterator[tuple[str, str, Any]]:
    if isinstance(part, str):
        yield place, part, None
    elif isinstance(part, list):
        for item in part:
            yield from _names(item, place)
    elif isinstance(part, dict):
        for key, value in part.items():
            yield from [(place, key, value)] if _selectors(key) else _names(value, f"{place}/{key}")


def _selectors(name: str) -> list[re.Match[str]]:
    found = (_IN_REGEX if name.startswith(_REGEX) else _IN_GLOB).finditer(name)
    return [one for one in found if not _OTHER_STACK.search(name[: one.start()].rpartition("|")[2])]


def _selected(found: re.Match[str], count: int) -> list[int]:
    if found.re is _IN_GLOB:
        return _matching(fnmatch.translate(found[0]), count)
    rest = found.string[found.end() :]
    # A regular expression has to match only the start of a name.
    return _matching(found[0] + ("" if not rest or rest.startswith(".*") else "$"), count)


@functools.cache
def _matching(pattern: str, count: int) -> list[int]:
    try:
        return [layer for layer in range(count) if re.match(pattern, str(layer))]
    except re.error:
        return []


def _renamed(name: str, numbers: dict[int, int]) -> list[str]:
    for found in reversed(_selectors(name)):
        new = [numbers[layer] for layer in _selected(found, max(numbers) + 1) if layer in numbers]
        head, tail = name[: found.start()], name[found.end() :]
        if found.re is _IN_GLOB:
            star = found[0].endswith("*") and not tail
            return [f"{head}{n}{_star(n, len(numbers)) if star else tail}" for n in new]
        if len(new) < len(numbers) or re.search(r"\d", found[0]):
            name = rf"{head}(?:{'|'.join(map(str, new)) or '(?!)'})\b{tail}"
    return [name]


def _star(number: int, count: int) -> str:
    """`layers.1*` would take in layer 10 as well."""
    return ".*" if 0 < number * 10 < count else "*"
