"""Reads off our own code which of SGLang's names it uses, so that no list of them can go stale."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..common.syntax import index
from . import hooked
from .holders import HOLDERS, NOT_IN_EVERY_RELEASE
from .name import Name

# It imports every patch, which does not make their names those of a module that calls it.
_LOADER = Path(__file__).parents[1] / "plugin/loading.py"


class Uses(NamedTuple):
    names: frozenset[Name]
    files: frozenset[Path]
    """The modules of ours that the code imports."""
    stored: frozenset[str]
    """The attributes that it assigns."""
    asked: frozenset[str]
    """The attributes that it reads with `getattr` or `hasattr`."""


def names_of(parts: Iterable[Uses], whole: Iterable[Uses]) -> set[Name]:
    """Without the attributes that the whole adds to SGLang's objects: it sets them, and asks for them."""
    whole = list(whole)
    added = {name for each in whole for name in each.stored} & {name for each in whole for name in each.asked}
    return {name for each in parts for name in each.names if name.places[0].rpartition(".")[2] not in added}


def in_modules(files: Iterable[Path]) -> list[Uses]:
    """Of these modules, and of all that they import from their own folders."""
    queue = list(files)
    for file in queue:
        near = (each for each in in_module(file).files if file.parent in each.parents and each != _LOADER)
        queue += [each for each in near if each not in queue]
    return [in_module(file) for file in queue]


@functools.cache
def in_module(file: Path) -> Uses:
    return in_code(ast.parse(file.read_bytes()), file, {})


def in_code(code: ast.AST, file: Path, known: Mapping[str, str]) -> Uses:
    """`known` has variables of the code that stand for something of SGLang's, each with its place."""
    nodes = index(code)
    imports = nodes.all(ast.ImportFrom)
    imported = {
        each.asname or each.name: f"{statement.module}:{each.name}"
        for statement in imports
        if not statement.level and (statement.module or "").startswith("sglang.")
        for each in statement.names
    }
    names, places = set(map(_name, imported.values())), {**known, **imported}
    attributes = [(node.value, node.attr) for node in nodes.all(ast.Attribute)]
    stored = {node.attr for node in nodes.all(ast.Attribute) if isinstance(node.ctx, ast.Store)}
    asked = set[str]()
    for call in nodes.all(ast.Call):
        match call.func, call.args:
            case ast.Name("getattr" | "hasattr"), [holder, ast.Constant(str(attribute)), *_]:
                attributes.append((holder, attribute))
                asked.add(attribute)
    for holder, attribute in attributes:
        word = last_word(holder)
        if word == "hooked":
            names.add(getattr(hooked, attribute))
        elif attribute.startswith("__") or attribute == "name":  # Python gives these, the last to an enum.
            continue
        elif homes := HOLDERS.get(word):
            names.add(_name(*(f"{home}.{attribute}" for home in homes)))
        elif isinstance(holder, ast.Name) and holder.id in places:
            names.add(_name(f"{places[holder.id]}.{attribute}"))
    for heir in nodes.all(ast.ClassDef):
        for base in (places[word] for word in map(last_word, heir.bases) if word in places):
            names.update(_name(f"{base}.{attribute}") for attribute in _inherited(heir))
    files = (each for statement in imports if statement.level for each in _our_files(statement, file))
    return Uses(frozenset(names), frozenset(files), frozenset(stored), frozenset(asked))


def _name(*places: str) -> Name:
    return Name(places, places[0].partition(":")[2].removeprefix("*.") in NOT_IN_EVERY_RELEASE)


def last_word(holder: ast.expr) -> str:
    """`runner` for `runner`, `self._runner` and `runner()`."""
    match holder:
        case ast.Attribute(value=ast.Name("importlib")):
            return ""  # Its `metadata` is not SGLang's.
        case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Call(func=ast.Name(id=word)):
            return word.lstrip("_")
    return ""


def _our_files(statement: ast.ImportFrom, importer: Path) -> list[Path]:
    origin = importer.parents[statement.level - 1].joinpath(*(statement.module or "").split("."))
    files: list[Path] = []
    for each in statement.names:
        modules = origin / each.name, origin
        choices = (file for module in modules for file in (module / "__init__.py", module.with_suffix(".py")))
        files += itertools.islice(filter(Path.is_file, choices), 1)
    return files


def _inherited(heir: ast.ClassDef) -> set[str]:
    """What a subclass reads without defining it, and its public methods, which are taken for overrides."""
    methods = {node.name for node in heir.body if isinstance(node, ast.FunctionDef)}
    own = [
        node for node in ast.walk(heir) if isinstance(node, ast.Attribute) and last_word(node.value) == "self"
    ]
    defined = methods | {node.attr for node in own if isinstance(node.ctx, ast.Store)}
    return {node.attr for node in own} - defined | {name for name in methods if not name.startswith("_")}
