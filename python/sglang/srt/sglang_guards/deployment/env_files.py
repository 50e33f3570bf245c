"""Reads the files of settings that Docker and Compose take."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from ..common.errors import BadInput
from . import files
from .interpolation import interpolate


def of_compose(path: Path, variables: Mapping[str, str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for entry in parse_stream(io.StringIO(files.read_text(path).lstrip("\ufeff"))):
        if entry.error:
            raise BadInput(f"{path}, line {entry.original.line}: write NAME=value")
        if entry.key and entry.value is not None:
            is_literal = re.match(r"[^=]*=\s*'", entry.original.string)
            values[entry.key] = (
                entry.value if is_literal else interpolate(entry.value, {**values, **variables}, set())
            )
    return values


def of_docker(text: str, inherited: Mapping[str, str]) -> dict[str, str]:
    """Unlike Compose, `docker run` keeps quotes and expands nothing."""
    lines = (line.lstrip() for line in text.lstrip("\ufeff").splitlines())
    return assignments([line for line in lines if line and not line.startswith("#")], inherited)


def assignments(entries: list[str], inherited: Mapping[str, str]) -> dict[str, str]:
    """A bare name passes a variable on, if it is set."""
    parts = (entry.partition("=") for entry in entries)
    return {
        name: each if equals else inherited[name]
        for name, equals, each in parts
        if equals or name in inherited
    }
