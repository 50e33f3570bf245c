"""Looks names up in SGLang's source text. It parses nothing, as every process of a server waits for this."""

from __future__ import annotations

import functools
import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .name import Name

_IMPORT = re.compile(r"\n *(?:from ([\w.]+) )?import (\([^)]*\)|.*)")
_ASSIGNED = re.compile(r" ?(:|=[^=])|(, [\w.]+)+ = ")
_REGISTERED = re.compile(r'self\.register_(?:buffer|parameter)\(\s*"(\w+)"')
_NEXT_DEFINITION = re.compile(r"\n(?:class|def) ")
_BASES = re.compile(r"class \w+\(([^)]*)\)")
_NOT_AT_IMPORT = ("class ", "def ", "async def ", "if TYPE_CHECKING")


class _Module(NamedTuple):
    name: str
    path: str
    text: str


class _Found(NamedTuple):
    module: _Module
    position: int | None
    """Of the definition's line. None for the module itself, and for what it takes from another library."""


class Definitions:
    def __init__(self, read: Callable[[str], str | None]) -> None:
        """`read` gives the text of a file under `sglang/`."""
        self._read = read
        self._module = functools.cache(self._open)
        self._global = functools.cache(self._find_global)

    def missing(self, names: Iterable[Name]) -> list[Name]:
        return sorted(name for name in names if not name.is_optional and not self.file_of(name))

    def file_of(self, name: Name) -> str | None:
        """The one under `sglang/` that defines the name."""
        return next(filter(None, map(self._file_of, name.places)), None)

    def _file_of(self, place: str) -> str | None:
        module, _, path = place.partition(":")
        holder, _, attribute = path.partition(".")
        if holder == "*":
            whole = self._module(module)
            return whole.path if whole and _has_attribute(whole.text, attribute, 0, len(whole.text)) else None
        found = self._global(module, holder)
        if found and attribute:
            is_class = found.position is not None
            found = self._member(found, attribute) if is_class else self._global(found.module.name, attribute)
        return found.module.path if found else None

    def _open(self, name: str) -> _Module | None:
        stem = name.removeprefix("sglang.").replace(".", "/")
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            if (text := self._read(path)) is not None:
                return _Module(name, path, f"\n{text}\n")
        return None

    def _find_global(self, module_name: str, name: str, asking: tuple[str, ...] = ()) -> _Found | None:
        """`asking` has the modules whose imports led here, as those may go in a circle."""
        if module := self._module(module_name):
            for line, before, after in _mentions(module.text, name):
                is_defined = before.strip() in ("def", "async def", "class")
                is_assigned = not before.strip() and _ASSIGNED.match(after)
                if (is_defined or is_assigned) and _runs_at_import(module.text, line):
                    return _Found(module, line)
            for origin, as_known_there in _origins(module, name):
                if origin.partition(".")[0] != "sglang":
                    return _Found(module, None)
                trail = (*asking, module_name)
                if origin not in trail and (found := self._find_global(origin, as_known_there, trail)):
                    return found
        submodule = self._module(f"{module_name}.{name}")
        return _Found(submodule, None) if submodule else None

    def _member(self, owner: _Found, attribute: str, heirs: tuple[_Found, ...] = ()) -> _Found | None:
        """The class that defines the attribute: this one, or one of its bases."""
        text, start = owner.module.text, owner.position or 0
        following = _NEXT_DEFINITION.search(text, start)
        if _has_attribute(text, attribute, start, following.start() if following else len(text)):
            return owner
        header = _BASES.match(text, start)
        for name in re.findall(r"(?<![.=\[\w])\w+", header[1]) if header else ():
            base = self._global(owner.module.name, name)
            is_new = base and base.position is not None and base not in heirs
            if base and is_new and (found := self._member(base, attribute, (*heirs, owner))):
                return found
        return None


def _mentions(
    text: str, name: str, start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, str, str]]:
    """For each time that the word stands: where its line starts, and that line before and after it."""
    position = text.find(name, start, stop)
    while position >= 0:
        end = position + len(name)
        if not (f"_{text[position - 1]}".isidentifier() or f"_{text[end]}".isidentifier()):
            line = text.rfind("\n", 0, position) + 1
            yield line, text[line:position], text[end : text.find("\n", end) + 1]
        position = text.find(name, end, stop)


def _has_attribute(text: str, name: str, start: int, stop: int) -> bool:
    for _, before, after in _mentions(text, name, start, stop):
        if before in ("    def ", "    async def "):
            return True
        is_field, is_set = before == "    ", before.endswith(" self.") and "#" not in before
        if (is_field or is_set) and _ASSIGNED.match(after):
            return True
    return name in _REGISTERED.findall(text, start, stop)


def _runs_at_import(text: str, line: int) -> bool:
    """Whether the line is at the module's top level, or under an `if` or a `try` there."""
    if text[line] != " ":
        return True
    while text[line] in " \n#)" and line:
        line = text.rfind("\n", 0, line - 1) + 1
    return not text.startswith(_NOT_AT_IMPORT, line)


def _origins(module: _Module, name: str) -> Iterator[tuple[str, str]]:
    """The modules from which this one may get the name, each with what it is called there."""
    package = module.name if module.path.endswith("__init__.py") else module.name.rpartition(".")[0]
    for statement in _IMPORT.finditer(module.text):
        origin, listed = statement.groups()
        if (name in listed or listed[:1] == "*") and _runs_at_import(module.text, statement.start() + 1):
            for words in map(str.split, re.sub(r"#.*|[()]", "", listed).split(",")):
                if words and words[-1].partition(".")[0] in (name, "*"):
                    absolute = importlib.util.resolve_name(origin or words[0], package)
                    # What a library's `*` brings cannot be read here.
                    if words != ["*"] or absolute.startswith("sglang."):
                        yield absolute, name if words == ["*"] else words[0]
