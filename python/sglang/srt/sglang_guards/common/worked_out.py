"""Keeps on disk what takes long to work out, and that nothing but its key decides.

An entry that is missing, damaged or cannot be written costs only the time to work it out again. A key
starts with the source file that works the entry out, so that no other version of that code is given it.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from . import releases

_Value = TypeVar("_Value")


def kept(key: tuple[object, ...], work_out: Callable[[], _Value]) -> _Value:
    value: _Value | None = read(key)
    if value is None:
        write(key, value := work_out())
    return value


def read(key: tuple[object, ...]) -> Any:
    """None if there is no such entry."""
    with contextlib.suppress(OSError):
        digest, _, content = (file := _file(key)).read_bytes().partition(b"\n")
        if digest == _digest(file, content):
            return pickle.loads(content)
    return None


def write(key: tuple[object, ...], value: object) -> None:
    file, content = _file(key), pickle.dumps(value)
    # With no temporary file to leave behind: what is read half written fails its digest.
    with contextlib.suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(_digest(file, content) + b"\n" + content)


@functools.cache
def digest_of(source_file: str) -> str:
    return hashlib.sha256(Path(source_file).read_bytes()).hexdigest()


def _file(key: tuple[object, ...]) -> Path:
    # Entries hold bytecode, which is for one Python only.
    name = hashlib.sha256(
        importlib.util.MAGIC_NUMBER + digest_of(str(key[0])).encode() + repr(key[1:]).encode()
    ).hexdigest()[:32]
    return releases.cache_dir() / "worked-out" / name


def _digest(file: Path, content: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + content).hexdigest().encode()
