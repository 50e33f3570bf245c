"""The kernel libraries. Their own Python runs, and records stand for their compiled code."""

import importlib.metadata
import os
import sys
from pathlib import Path
from typing import Any

from ...common import releases
from ..fetch import libraries as fetch
from . import (
    boundary,
    deep_ep,
    deep_gemm,
    flash_attention,
    flash_mla,
    flashinfer,
    flashinfer_comm,
    sgl_kernel,
)


def install() -> None:
    pinned = fetch.pins_or_nearest(releases.installed())
    libraries = fetch.kernel_libraries(pinned)
    sys.path[:0] = map(str, fetch.transformers(pinned))
    sys.meta_path.insert(0, _PinnedVersions(pinned, libraries))
    # The libraries insist on a toolkit, and must not go by the version of one that this machine has.
    os.environ["CUDA_HOME"] = str(releases.cache_dir() / "no-toolkit")
    boundary.install(libraries)
    for library in (sgl_kernel, flashinfer, flashinfer_comm, deep_gemm, deep_ep, flash_mla, flash_attention):
        library.install()


class _PinnedVersions:
    """SGLang picks its paths by a library's version, so an older substitute has to give the pinned one."""

    def __init__(self, pinned: dict[str, str], libraries: list[fetch.Library]) -> None:
        self._versions = {each.name: each.pinned for each in libraries}
        self._versions |= {name: pinned[name] for name in pinned.keys() & {"sgl-fa3"}}

    def find_spec(self, *args: Any) -> None: ...

    def find_distributions(self, context: Any) -> list[importlib.metadata.Distribution]:
        name = (context.name or "").lower().replace("_", "-")
        return [_Pinned(name, self._versions[name])] if name in self._versions else []


class _Pinned(importlib.metadata.Distribution):
    def __init__(self, name: str, version: str) -> None:
        self._metadata = f"Name: {name}\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(path)
