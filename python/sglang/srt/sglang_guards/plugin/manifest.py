"""What one process carries."""

from __future__ import annotations

import functools
from typing import Any

carried: list[str] = []


def applied() -> list[str]:
    """The names of the patches that this process carries, or will when their modules are imported."""
    return list(carried)


def manifest() -> dict[str, Any]:
    return {"version": version(), "patches": applied()}


@functools.cache
def version() -> str:
    import importlib.metadata  # Slow, and most processes never ask.

    try:
        return importlib.metadata.version("sglang-guards")
    except importlib.metadata.PackageNotFoundError:  # The folder was copied, not installed.
        return "unknown"
