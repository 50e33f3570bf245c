"""Reads SGLang's files as this process runs them. The plugin needs this to load, and nothing that parses."""

from __future__ import annotations

import os
from collections.abc import Callable

from ..common.versions import Root

_rewrites: dict[str, Callable[[str], str]] = {}


def read(root: Root, path: str) -> str | None:
    """The text of a file under `sglang/`."""
    return decoded(content(root, path))


def content(root: Root, path: str) -> bytes | None:
    try:
        with open(os.path.join(root, "sglang", path), "rb", buffering=0) as file:
            data = file.read()
    except FileNotFoundError:
        return None
    return _rewrites[path](decoded(data) or "").encode() if path in _rewrites else data


def decoded(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def rewrite_on_read(path: str, rewrite: Callable[[str], str]) -> None:
    """Declares that this process runs a changed form of a file, so that patches are judged against that."""
    _rewrites[path] = rewrite
