"""The services of a Compose file."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import yaml

from ...common.errors import BadInput
from .. import env_files, files, unknowns, yaml_text
from ..interpolation import interpolate
from ..place import Place
from ..programs import command
from ..server import Server
from ..shell.variants import Variants
from .shapes import convert

_READ = ("image", "entrypoint", "command", "environment", "env_file", "volumes", "working_dir")
_MOST_EXTENDS = 8
# Unlike shlex, Compose lets a backslash escape anything in double quotes, and stops at a shell's operator.
_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"((?:\\.|[^"\\])*)\"""", re.DOTALL)
_WORD = re.compile(rf"""\s*(?!\d>)((?:{_QUOTING.pattern}|[^\s'"\\;&|<>])+)""", re.DOTALL)


class _EnvFile(msgspec.Struct):
    path: str
    required: bool = True


class _Volume(msgspec.Struct):
    target: str
    source: str = ""


class _Service(msgspec.Struct):
    image: str | None = None
    entrypoint: str | list[str] = []
    command: str | list[str] = []
    environment: dict[str, str | None] = {}
    env_file: str | list[str | _EnvFile] = []
    volumes: list[str | _Volume] = []
    working_dir: str | None = None


def is_one(document: Any) -> bool:
    return (
        isinstance(document, dict) and isinstance(document.get("services"), dict) and "kind" not in document
    )


def servers(document: dict[str, Any], path: Path, place: Place) -> Iterator[Server]:
    dot_env = path.with_name(".env")
    variables = (env_files.of_compose(dot_env, os.environ) if dot_env.is_file() else {}) | dict(os.environ)
    # Compose reads this one unasked.
    override = path.with_name(f"{path.stem}.override{path.suffix}")
    overrides = _services_in(override) if override.is_file() else {}
    for name in document["services"] | overrides:
        here = replace(place, source=f"{place.source}, service {name}")
        service = _merged(_extended(document["services"], name, path), _extended(overrides, name, path))
        unset: set[str] = set()
        found = Variants()
        found.add(_servers_of(service, path, variables, unset, here), "")
        if unset and found.servers:
            # Compose gives nothing for these. A second reading shows where that reaches.
            names = {unknowns.marker(f"${each}"): each for each in unset}
            marked = variables | {each: marker for marker, each in names.items()}
            found.add_lacking(_servers_of(service, path, marked, set(), replace(here, remarks=[])), names)
        yield from found.servers


def _servers_of(
    raw: dict[str, Any], path: Path, variables: Mapping[str, str], unset: set[str], place: Place
) -> list[Server]:
    def filled(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: filled(each) for key, each in part.items()}
        if isinstance(part, list):
            return list(map(filled, part))
        return interpolate(part, variables, unset) if isinstance(part, str) else part

    try:
        fields = filled({key: raw[key] for key in _READ if key in raw})
    except (BadInput, RecursionError) as error:
        raise BadInput(f"{place.source}: {error}") from error
    service = convert(fields, _Service, place.source)
    folder = path.absolute().parent
    inside = place.in_container(service.image, _mounts(service, folder), service.working_dir)
    settings = _from_env_files(service, folder, variables, place)
    entries = [name if each is None else f"{name}={each}" for name, each in service.environment.items()]
    words = [word for part in (service.entrypoint, service.command) for word in _words(part, place)]
    # A backslash at a line's end continues nothing here. It makes a word of the white space after it.
    tidy = [word.lstrip() if word.lstrip()[:2] in ("", "--") else word for word in words]
    if tidy != words:
        words = [word for word, before in zip(tidy, words, strict=True) if word or not before]
        inside = replace(inside, corrections=("the backslashes at the ends of its lines are left out",))
    return command.in_container(words, inside.setting(settings | env_files.assignments(entries, variables)))


def _words(part: str | list[str], place: Place) -> list[str]:
    if isinstance(part, list):
        return part
    words, at = [], 0
    while found := _WORD.match(part, at):
        words.append(_QUOTING.sub(_unquoted, found[1]))
        at = found.end()
    if part[at:].lstrip().startswith(("'", '"')):
        raise BadInput(f"{place.source}: its command has a quote that is never closed")
    return words


def _unquoted(piece: re.Match[str]) -> str:
    return piece[1] or piece[2] or re.sub(r"\\(.)", r"\1", piece[3] or "", flags=re.DOTALL)


def _mounts(service: _Service, folder: Path) -> dict[str, Path]:
    pairs = (
        each.split(":")[:2] if isinstance(each, str) else [each.source, each.target]
        for each in service.volumes
    )
    return {pair[1]: folder / os.path.expanduser(pair[0]) for pair in pairs if len(pair) == 2 and pair[0]}


def _from_env_files(
    service: _Service, folder: Path, variables: Mapping[str, str], place: Place
) -> dict[str, str]:
    settings: dict[str, str] = {}
    for each in [service.env_file] if isinstance(service.env_file, str) else service.env_file:
        entry = _EnvFile(each) if isinstance(each, str) else each
        if (folder / entry.path).is_file():
            settings |= env_files.of_compose(folder / entry.path, variables)
        elif entry.required:
            place.remark(f"what {entry.path} sets is not known, as that file is not here")
    return settings


def _services_in(path: Path) -> dict[str, Any]:
    try:
        found = [each["services"] for each in yaml_text.documents(files.read_text(path)) if is_one(each)]
    except yaml.YAMLError as error:
        raise BadInput(f"cannot read {path}: {yaml_text.problem(error)}") from error
    return found[0] if found else {}


def _extended(services: dict[str, Any], name: str, path: Path, depth: int = 0) -> dict[str, Any]:
    source = f"{path}, service {name}"
    service = convert(services.get(name) or {}, dict[str, Any], source)
    if isinstance(entries := service.get("environment"), list):
        parts = (entry.partition("=") for entry in convert(entries, list[str], source))
        service["environment"] = {key: value if equals else None for key, equals, value in parts}
    if not (base := service.get("extends")):
        return service
    base = convert({"service": base} if isinstance(base, str) else base, dict[str, str], source)
    if "file" in base:
        services = _services_in(path := path.parent / base["file"])
    if depth == _MOST_EXTENDS or base.get("service") not in services:
        raise BadInput(f"{source} extends itself, or a service that is not there")
    return _merged(_extended(services, base["service"], path, depth + 1), service)


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = base | over
    for key in ("environment", "volumes", "env_file"):
        if isinstance(base.get(key), dict) and isinstance(over.get(key), dict):
            both[key] = base[key] | over[key]
        elif isinstance(base.get(key), list) and isinstance(over.get(key), list):
            both[key] = base[key] + over[key]
    return both
