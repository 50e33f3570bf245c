"""Checks the part of a document that is read against its shape."""

from typing import Any, TypeVar

import msgspec

from ...common.errors import BadInput

_Shape = TypeVar("_Shape")


def convert(part: Any, shape: type[_Shape], source: str, keep_nulls: bool = False) -> _Shape:
    try:
        return msgspec.convert(part if keep_nulls else _without_nulls(part), shape, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{source}: {error}") from error


def _without_nulls(part: Any) -> Any:
    """A key with nothing after it counts as absent. In an `environment` it passes a variable on."""
    if isinstance(part, dict):
        kept = {key: each for key, each in part.items() if each is not None}
        return {key: each if key == "environment" else _without_nulls(each) for key, each in kept.items()}
    return list(map(_without_nulls, part)) if isinstance(part, list) else part
