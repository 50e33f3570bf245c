"""Plain data that is kept on disk, because every process of every server would work out the same.

An entry is named after all that decides it, and signed with that name. So one that is stale or damaged is not
found, and a cache that cannot be written costs only time.
"""

from __future__ import annotations

import contextlib
import marshal
import os
from collections.abc import Callable, Iterable, Iterator
from importlib.util import source_hash

from ..common import settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    _Data = TypeVar("_Data")

# Later ones write the same data in different ways.
_MARSHAL_VERSION = 2


def key_of(parts: Iterable[bytes]) -> bytes:
    return source_hash(b"".join(map(source_hash, parts))).hex().encode()


def recall_or_make(folder: str, key: bytes, make: Callable[[], _Data]) -> _Data:
    file = os.path.join(settings.cache_folder(), folder, key.decode())
    with contextlib.suppress(OSError), open(file, "rb") as stream:
        signature, _, content = stream.read().partition(b"\n")
        if signature == key_of([key, content]):
            kept: _Data = marshal.loads(content)
            return kept
    made = make()
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(file), exist_ok=True)
        content = marshal.dumps(made, _MARSHAL_VERSION)  # type: ignore[arg-type]
        # Ranks that start at once all write the same bytes, and a reader of half of them makes its own.
        with open(file, "wb") as stream:
            stream.write(key_of([key, content]) + b"\n" + content)
    return made


def our_sources() -> Iterator[bytes]:
    """Those that have a say in a decision."""
    package = os.path.dirname(os.path.dirname(__file__))
    folders = [os.path.join(package, name) for name in ("patches", "patching", "plugin", "graphs")]
    for folder in folders:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith(".py") and entry.name != "probe.py":
                with open(entry, "rb", buffering=0) as stream:
                    yield stream.read()
            elif entry.name != "__pycache__" and entry.is_dir():
                folders.append(entry.path)
