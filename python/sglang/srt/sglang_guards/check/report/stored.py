"""Reads a JSON report that the user gives back to the check."""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from ...common import inputs
from ...common.errors import BadInput

_Fields = TypeVar("_Fields")
_MOST_BYTES = 64 << 20


def read(file: Path, fields: type[_Fields]) -> _Fields:
    """Only the fields that the caller needs are checked."""
    try:
        # JSON holds a rank's number as text where it is a key.
        return msgspec.convert(json.loads(inputs.read(file, _MOST_BYTES, "a report")), fields, str_keys=True)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{file} is not a report from `sglang-guards check --report`: {error}") from error
