"""Copies a library's Python out of its wheel. Each compiled file becomes a list of the names it exports."""

import io
import re
import shutil
import zipfile
from collections.abc import Callable, Iterable
from importlib.metadata import Distribution
from pathlib import Path, PurePosixPath
from typing import IO

_KEPT = re.compile(r"(\.py|\.json|/VERSION|/METADATA|/trtllm_fused_moe_kernel_launcher\.cu)$")
# FlashInfer carries whole other projects for its compiler, and torchvision can do without its operators.
_NEEDLESS = re.compile(r"flashinfer/data/(?!csrc/trtllm_fused_moe_kernel_launcher)|torchvision.*\.so$")
# An operator's schema as torch is given it, or a symbol of TVM's FFI.
_EXPORT = re.compile(rb"\0(\w+)\([\t\n -~]*\) *->|\0__tvm_ffi_(\w+)")
# The names come before the GPU code, of which FlashAttention has a gigabyte.
_SEARCHED_BYTES = 128 << 20


def from_wheel(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        _copy(archive.namelist(), archive.open, folder)


def from_installed(distribution: Distribution, folder: Path) -> None:
    site = Path(str(distribution.locate_file("")))
    _copy(map(str, distribution.files or ()), lambda name: io.FileIO(site / name), folder)


def _copy(names: Iterable[str], read: Callable[[str], IO[bytes]], folder: Path) -> None:
    for name in names:
        is_compiled, path = name.endswith(".so"), PurePosixPath(name)
        is_inside = not path.is_absolute() and ".." not in path.parts
        if is_inside and (is_compiled or _KEPT.search(name)) and not _NEEDLESS.match(name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with read(name) as source, (folder / name).open("wb") as target:
                if is_compiled:
                    found = _EXPORT.findall(source.read(_SEARCHED_BYTES))
                    target.write(b"\n".join(sorted(set(map(b"".join, found)))))
                else:
                    shutil.copyfileobj(source, target)
