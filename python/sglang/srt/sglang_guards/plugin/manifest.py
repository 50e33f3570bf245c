"""What one process carries."""

from __future__ import annotations

import functools
import importlib.metadata
from typing import Any

from . import loading


def manifest() -> dict[str, Any]:
    return {"version": version(), "patches": loading.applied()}


@functools.cache
def version() -> str:
    try:
        return importlib.metadata.version("sglang-guards")
    except importlib.metadata.PackageNotFoundError:  # The folder was copied, not installed.
        return "unknown"
