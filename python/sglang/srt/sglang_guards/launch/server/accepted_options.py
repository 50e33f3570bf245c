"""The options and settings that a release takes, and those that it says it has removed.

They are read from its source, as importing SGLang's parser takes seconds and a GPU.
"""

import ast
import functools
import importlib.metadata
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.version import Version

from ...common import releases, versions

# `sglang serve` takes these out itself, before it parses the rest.
OF_THE_LAUNCHER = ("--model-type", "--dry-run")
_NO_PLAIN_SWITCH = ("BooleanOptionalAction", "DeprecatedStoreTrueAction")
_PLUGIN_GROUPS = ("sglang.srt.plugins", "sglang.srt.platforms")


@dataclass
class Declared:
    # The option behind each spelling that it takes, and the values to which an option is limited.
    names: dict[str, str] = field(default_factory=dict)
    choices: dict[str, list[str]] = field(default_factory=dict)
    # For the options that are known to take no value, or one.
    value_counts: dict[str, int] = field(default_factory=dict)
    not_in_files: set[str] = field(default_factory=set)
    # SGLang's advice on each thing that it refuses by name.
    removed_flags: dict[str, str] = field(default_factory=dict)
    removed_values: dict[str, dict[str, str]] = field(default_factory=dict)
    removed_settings: dict[str, str] = field(default_factory=dict)

    def meanings(self, flag: str) -> list[str]:
        """Argparse takes a flag that has just one: it is an option, or a prefix of one option only."""
        names = self.names | {name: name for name in self.removed_flags}
        if flag in names:
            return [names[flag]]
        return sorted({name for spelling, name in names.items() if spelling.startswith(flag)})


@functools.cache
def read(sglang_root: Path) -> Declared:
    srt = sglang_root / "sglang/srt"
    parser, environ = _parse(srt / "server_args.py"), _parse(srt / "environ.py")
    tables = _constants(_parse(srt / "arg_groups/choices.py"), parser, environ)
    declared = Declared(
        removed_flags=tables.get("REMOVED_FLAGS", {}),
        removed_values={_flag(name): each for name, each in tables.get("REMOVED_CHOICES", {}).items()},
        removed_settings=tables.get("REMOVED_ENVS", {}),
    )
    if declared.removed_settings:
        # The same release stopped translating the short prefix.
        for name in re.findall(r"^    SGLANG_(\w+) = Env", _text(srt / "environ.py"), re.MULTILINE):
            declared.removed_settings.setdefault(f"SGL_{name}", f"use SGLANG_{name}")
    hooks = "".join(map(_text, srt.glob("arg_groups/*_hook.py")))
    for name in re.findall(r'raise ValueError\(\s*"(SGLANG_\w+) is no longer supported', hooks):
        declared.removed_settings.setdefault(name, "")
    file_reader = _text(srt / "utils/server_args_config_parser.py")
    modules = [parser, *map(_parse, sorted(srt.glob("arg_groups/fields/*.py")))]
    # A model may declare options of its own, beside its config.
    modules += [_parse(path) for path in sorted(srt.glob("configs/*.py")) if ": A[" in _text(path)]
    for spellings, details in (option for module in modules for option in _options(module)):
        action = ast.unparse(details["action"]).rpartition(".")[2] if "action" in details else ""
        if action == "BooleanOptionalAction":
            declared.names |= {f"--no-{name[2:]}": f"--no-{spellings[0][2:]}" for name in spellings}
        if action in _NO_PLAIN_SWITCH and action not in file_reader:
            declared.not_in_files.add(spellings[0])
        declared.names |= dict.fromkeys(spellings, spellings[0])
        if (count := _value_count(action, details)) is not None:
            declared.value_counts[spellings[0]] = count
        if isinstance(choices := _value(details.get("choices"), tables), list):
            declared.choices[spellings[0]] = list(map(str, choices))
    declared.names |= {name: name for name in OF_THE_LAUNCHER}
    return declared


def is_complete(sglang_root: Path, environment: Mapping[str, str]) -> bool:
    """A fork, a plugin or a release that we have not seen may add options in ways that reading misses."""
    if sglang_root.parent != releases.cache_dir() / "releases":
        return False
    if (
        not Version(versions.OLDEST)
        <= Version(versions.version(sglang_root) or "0")
        <= Version(versions.NEWEST)
    ):
        return False
    path = [*filter(None, environment.get("PYTHONPATH", "").split(os.pathsep)), *sys.path]
    points = (point for each in importlib.metadata.distributions(path=path) for point in each.entry_points)
    return all(point.name == "sglang_guards" for point in points if point.group in _PLUGIN_GROUPS)


def _options(module: ast.Module) -> Iterator[tuple[list[str], dict[str | None, ast.expr]]]:
    """Each option's spellings and keywords, from `name: A[type, Arg(...)]` or from `add_argument(...)`."""
    for node in ast.walk(module):
        match node:
            case ast.AnnAssign(ast.Name(name), ast.Subscript(ast.Name("A"), ast.Tuple([kind, *notes]))):
                details = {k.arg: k.value for note in notes for k in getattr(note, "keywords", ())}
                details["annotation"] = kind
                if not isinstance(details.get("choices"), ast.Name | ast.List) and (listed := _literal(kind)):
                    details["choices"] = listed
                if not _value(details.get("no_cli"), {}):
                    aliases = _value(details.get("aliases"), {}) or []
                    yield [_value(details.get("cli_name"), {}) or _flag(name), *aliases], details
            case ast.Call(ast.Attribute(attr="add_argument"), [ast.Constant(), *_] as names, keywords):
                yield [str(_value(name, {})) for name in names], {k.arg: k.value for k in keywords}


def _value_count(action: str, details: dict[str | None, ast.expr]) -> int | None:
    if "nargs" in details:
        return None
    if action:
        return 0 if action in (*_NO_PLAIN_SWITCH, "'store_true'") else None
    kind = ast.unparse(details["annotation"]) if "annotation" in details else "str"
    kind = re.sub(r"^Optional\[(.*)\]$| \| None$", r"\1", kind)
    return 0 if kind == "bool" else 1 if re.fullmatch(r"int|float|str|Literal\[.*", kind) else None


def _literal(kind: ast.expr) -> ast.expr | None:
    literals = (each for each in ast.walk(kind) if isinstance(each, ast.Subscript))
    return next((each.slice for each in literals if ast.unparse(each.value) == "Literal"), None)


def _constants(*modules: ast.Module) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for statement in (statement for module in modules for statement in module.body):
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if (known := _value(value, found)) is not None:
                    found[name] = known
    return found


def _value(node: ast.expr | None, constants: dict[str, Any]) -> Any:
    """None if it takes running the code to know."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return constants.get(name)
        case ast.List(items) | ast.Tuple(items):
            values = [_value(item, constants) for item in items]
            return None if None in values else values
        case ast.Dict(keys, items):
            pairs = ((_value(k, {}), _value(v, constants)) for k, v in zip(keys, items, strict=True))
            return {key: value for key, value in pairs if isinstance(key, str) and value is not None}
    return None


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(_text(path))
    except SyntaxError:
        return ast.Module([], [])


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def _flag(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")
