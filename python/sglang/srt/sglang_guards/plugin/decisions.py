"""What to do with each patch, kept on disk because every process of every server asks the same.

An entry is named after all the source that decides it, and signed with that name. So one that is stale or
damaged is not found, and a cache that cannot be written costs only time.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from importlib.util import source_hash
from typing import NamedTuple

from ..common import settings
from ..patching import source
from ..patching.patch import Patch, State, files_of


class Decision(NamedTuple):
    patch: str
    state: str
    detail: str
    functions: list[str | None]
    """For each edit that is to be made, the name under which its target was found."""


def recall_or_make(root: str, patches: Sequence[Patch]) -> tuple[list[Decision], dict[str, str | None]]:
    """Also returns the files of SGLang's that were judged, by path."""
    texts = {path: source.read(root, path) for path in sorted(files_of(patches))}
    parts = [*(patch.name for patch in patches), *(text or "" for text in texts.values())]
    key = source_hash(b"".join(map(source_hash, [*map(str.encode, parts), *_our_sources()]))).hex()
    file = os.path.join(settings.cache_folder(), "decisions", key)
    with contextlib.suppress(OSError), open(file, "rb") as stream:
        signature, _, content = stream.read().partition(b"\n")
        if signature == _signature(key, content):
            return [Decision(*each) for each in json.loads(content)], texts
    decisions = _make(texts, patches)
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(file), exist_ok=True)
        content = json.dumps(decisions).encode()
        # Ranks that start at once all write the same bytes, and a reader of half of them makes its own.
        with open(file, "wb") as stream:
            stream.write(_signature(key, content) + b"\n" + content)
    return decisions, texts


def _signature(key: str, content: bytes) -> bytes:
    return source_hash(key.encode() + content).hex().encode()


def _our_sources() -> Iterator[bytes]:
    package = os.path.dirname(os.path.dirname(__file__))
    folders = (os.walk(os.path.join(package, name)) for name in ("patches", "patching", "plugin", "graphs"))
    files = [os.path.join(top, name) for walk in folders for top, _, names in walk for name in names]
    for file in sorted(file for file in files if file.endswith(".py")):
        with open(file, "rb") as stream:
            yield stream.read()


def _make(texts: dict[str, str | None], patches: Sequence[Patch]) -> list[Decision]:
    from ..patching.assessment import assess_texts

    return [
        Decision(
            each.patch.name,
            each.state.value,
            each.detail,
            [one.target.name if one.target and one.state is State.APPLIED else None for one in each.edits],
        )
        for each in assess_texts(texts.get, patches)
    ]
