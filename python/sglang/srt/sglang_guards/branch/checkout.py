"""SGLang as it is committed at a checkout's HEAD. Uncommitted changes play no part."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..common import versions
from ..common.errors import BadInput
from ..common.text import printable
from ..patching import source
from ..patching.assessment import Assessment, assess_texts
from ..patching.patch import Patch
from .git import Repository


class Checkout:
    def __init__(self, folder: Path, scratch: Path) -> None:
        """`scratch` takes copies of the few committed files that other code wants on disk."""
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a directory")
        self.repository = Repository(folder)
        self.base = self.repository.head()
        self._paths = self.repository.modes(self.base).keys()
        self._scratch = scratch
        self.package = self._find_package(folder)
        """Where `sglang/` is, from the top of the repository."""
        holder = self.package.parent
        self.project = holder.parent if holder.name == "python" else holder
        """Where `test/` and the formatters' settings are."""
        self._root = scratch / holder
        self.copy(self.package / "_version.py")
        # A clone has no _version.py in its commits, but a release has a tag.
        tags = [tag[1:] for tag in self.repository.tags(self.base) if re.match(r"v\d+\.\d+\.\d+", tag)]
        self.version = versions.version(self._root) or max(tags, default=None)

    def __str__(self) -> str:
        return " ".join(filter(None, ("SGLang", printable(self.version or ""), "at", self.base[:10])))

    def has(self, path: PurePosixPath) -> bool:
        return str(path) in self._paths

    def read(self, path: PurePosixPath) -> bytes | None:
        return self.repository.read(self.base, str(path)) if self.has(path) else None

    def copy(self, path: PurePosixPath) -> Path | None:
        if (content := self.read(path)) is None:
            return None
        file = self._scratch / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

    def assess(self, patches: Sequence[Patch]) -> list[Assessment]:
        for path in versions.LANDMARKS:
            self.copy(self.package / path)
        if versions.unsupported(self._root):
            span = f"{versions.OLDEST} to {versions.NEWEST}"
            raise BadInput(f"{self} is not supported (the patches are for {span})")
        return assess_texts(functools.cache(self._text), patches)

    def _text(self, path: str) -> str | None:
        return source.read(self._root, path) if self.copy(self.package / path) else None

    def built_version(self) -> str | None:
        """What an install wrote into the working tree, which is the version that a check of it reports."""
        return versions.version(self.repository.top / self.package.parent)

    def _find_package(self, folder: Path) -> PurePosixPath:
        top, resolved = self.repository.top.resolve(), folder.resolve()
        if resolved.is_relative_to(top):
            given = PurePosixPath(resolved.relative_to(top))
            for package in (given / "python/sglang", given / "sglang", given):
                if package.name == "sglang" and self.has(package / "srt/server_args.py"):
                    return package
        raise BadInput(
            f"{folder} is no SGLang checkout: neither python/sglang/ nor sglang/ is committed in it"
        )
