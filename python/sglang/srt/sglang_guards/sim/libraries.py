"""The libraries that are stood in for. They look installed, at the versions that this SGLang pins."""

import functools
import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path
from typing import Any

LIBRARIES = {
    *("sgl_kernel", "flashinfer", "deep_gemm", "deep_ep", "flash_mla", "sgl_flash_mla", "sgl_fa3"),
    *("flash_attn", "cutlass", "cuda", "quack"),
}
# SGLang imports it everywhere and needs it for few models. Its builds fit one build of torch only.
if not importlib.util.find_spec("torchvision"):
    LIBRARIES.add("torchvision")
_DISTRIBUTIONS = {
    "flashinfer": "flashinfer_python",
    "sgl_kernel": "sglang_kernel",
    "deep_gemm": "sgl_deep_gemm",
    "deep_ep": "sgl_deep_ep",
    "sgl_flash_mla": "sgl_flash_mla",
    "sgl_fa3": "sgl_fa3",
}


def version_of(name: str) -> str | None:
    return _pinned(_DISTRIBUTIONS[name]) if name in _DISTRIBUTIONS else None


def distributions(name: str | None) -> list[importlib.metadata.Distribution]:
    name = (name or "").lower().replace("-", "_")
    if name == "torchvision" and name in LIBRARIES:
        return [_Pinned(name, "0.28.0")]
    version = _pinned(name) if name in _DISTRIBUTIONS.values() else None
    return [_Pinned(name, version)] if version else []


def torch_version() -> str | None:
    return _pinned("torch")


def _pinned(distribution: str) -> str | None:
    if "sglang" not in sys.modules:
        return None
    requirements = _requirements(Path(sys.modules["sglang"].__path__[0]).parent)
    pin = re.search(distribution.replace("_", "[-_]") + r"(?:\[\w+\])?==([\w.]+)", requirements)
    return pin[1] if pin else None


@functools.cache
def _requirements(root: Path) -> str:
    files = (*root.glob("sglang-*.dist-info/METADATA"), *root.glob("pyproject.toml"))
    return "".join(path.read_text("utf-8") for path in files)


class _Pinned(importlib.metadata.Distribution):
    def __init__(self, name: str, version: str) -> None:
        self._metadata = f"Name: {name}\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(path)
