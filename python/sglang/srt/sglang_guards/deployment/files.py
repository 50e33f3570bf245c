"""Reads the user's files, and finds what a path means where a server runs."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ..common import inputs
from ..common.errors import BadInput

_MOST_BYTES = 1 << 20


def read_text(path: Path) -> str:
    """With its line ends and byte order mark, on which bash would stumble."""
    content = inputs.read(path, _MOST_BYTES, "a deployment's file")
    encoding = json.detect_encoding(content)
    text = "\ufeff" * (encoding != "utf-8") + content.decode(encoding, "replace")
    if "\0" in text:
        raise BadInput(f"{path} is not a text file")
    return text


@dataclass(frozen=True)
class Files:
    folder: str = field(default_factory=os.getcwd)
    # The folder of the user's file, from which it may well be meant to run.
    beside: Path | None = None
    # In a container, the folders of this machine that it sees. Otherwise None.
    mounts: Mapping[str, Path] | None = None
    # By path, files that are only text so far: those of a ConfigMap, and those that a script writes.
    texts: Mapping[str, str] = field(default_factory=dict)

    def locate(self, path: str) -> Path | None:
        """On this machine, if it is there."""
        if self.mounts is None:
            places = [
                Path(folder, os.path.expanduser(path)) for folder in (self.folder, self.beside) if folder
            ]
        else:
            full = PurePosixPath(self._full(path))
            inner_first = sorted(self.mounts, key=len, reverse=True)
            places = [self.mounts[at] / full.relative_to(at) for at in inner_first if full.is_relative_to(at)]
        return next((place for place in places if os.path.exists(place)), None)

    def written(self, path: str) -> str | None:
        return self.texts.get(self._full(path))

    def text(self, path: str) -> str | None:
        if (text := self.written(path)) is not None:
            return text
        return read_text(file) if (file := self.locate(path)) and file.is_file() else None

    def _full(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.folder, path))
