"""Turns the user's files into a list of servers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ..common.errors import BadInput
from . import files, yaml_text
from .files import Files
from .finishing import finished_servers, no_server
from .manifests import compose, kubernetes, recipe
from .place import Place
from .programs import command
from .server import Server
from .shell import scripts
from .shell.run import Script

_YAML_START = re.compile(r"""^\W*["']?(apiVersion|kind|services|backend|roles)["']?:""", re.MULTILINE)
# Helm's and Jinja's. Docker's --format and an escaped brace in JSON look otherwise.
_TEMPLATE = re.compile(
    r"\{\{-?\s*( \.|\.(Values|Release|Chart)\b|[a-z_$][\w.]*\s*[\s|}(\[-]).*|\{%-?\s*\w+.*%\}"
)


def from_files(paths: Sequence[Path], added: Sequence[str] = ()) -> list[Server]:
    """`added` goes after each server's arguments, or into its environment if it starts with `NAME=value`."""
    texts = {path: files.read_text(path) for path in paths}
    documents = {path: _documents(path, text) for path, text in texts.items()}
    maps = kubernetes.config_maps([each for found in documents.values() for each in found or ()])
    servers = []
    for path, text in texts.items():
        place = Place(str(path), files=Files(beside=path.absolute().parent))
        try:
            found = _of_file(path, text, documents[path], maps, place)
        except BadInput:
            _refuse_template(path, text if documents[path] else "")
            raise
        if not found or any(
            "{{" in " ".join([*each.args, *each.environment.values(), each.image or ""]) for each in found
        ):
            _refuse_template(path, text)
        if not found and not kubernetes.config_maps(documents[path] or []):
            raise no_server(place)
        servers += [replace(each, notes=[*each.notes, *place.remarks]) for each in found]
    if not servers:
        raise no_server(Place(", ".join(map(str, paths))))
    return finished_servers(servers, added)


def _documents(path: Path, text: str) -> list[Any] | None:
    """None for shell text."""
    is_named_so = path.suffix.lower() in (".yaml", ".yml", ".json")
    is_script = text.lstrip("\ufeff").startswith("#!") or path.suffix in (".sh", ".bash", ".slurm", ".sbatch")
    if is_script or not (is_named_so or _YAML_START.search(text)):
        return None
    try:
        # A page puts code fences around it, and spaces of its own into it.
        return yaml_text.documents(_unpasted(text))
    except yaml.YAMLError as error:
        _refuse_template(path, text)
        raise BadInput(f"{path} is not valid YAML: {yaml_text.problem(error)}") from error


def _unpasted(text: str) -> str:
    return re.sub(r"(?m)^```\w*\s*?$", "", text).replace("\u00a0", " ")


def _of_file(
    path: Path, text: str, documents: list[Any] | None, maps: kubernetes.ConfigMaps, place: Place
) -> list[Server]:
    if documents is None:
        if re.search(r"(?m)^FROM \S+", text) and not text.startswith("#!"):
            raise BadInput(f"{path} is a Dockerfile: give the command or the manifest that runs its image")
        file = path.absolute() if path.is_file() and not path.is_relative_to("/dev") else None
        return scripts.servers(Script(text, str(path), file=file), place, command.servers)
    if any(map(recipe.is_one, documents)):
        typed = filter(recipe.is_one, yaml_text.documents(_unpasted(text), typed=True))
        return [server for each in typed for server in recipe.servers(each, place)]
    found = [each for one in filter(compose.is_one, documents) for each in compose.servers(one, path, place)]
    return found + [
        each for one in kubernetes.resources(documents) for each in kubernetes.servers(one, maps, place)
    ]


def _refuse_template(path: Path, text: str) -> None:
    if found := _TEMPLATE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise BadInput(
            f"{path} is a template that was not rendered (line {line}): give what `helm template` or the like"
            " makes of it"
        ) from None
