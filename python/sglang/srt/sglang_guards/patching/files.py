"""Reads SGLang's files as this process runs them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ..common.versions import Root

_rewrites: dict[str, Callable[[str], str]] = {}


def read(root: Root, path: str) -> str | None:
    """The text of a file under `sglang/`."""
    try:
        text = Path(root, "sglang", path).read_text("utf-8", "replace")
    except (FileNotFoundError, NotADirectoryError):
        return None
    return _rewrites[path](text) if path in _rewrites else text


def rewrite_on_read(path: str, rewrite: Callable[[str], str]) -> None:
    """Declares that this process runs a changed form of a file, so that patches are judged against that."""
    _rewrites[path] = rewrite
