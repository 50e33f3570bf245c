"""Copies a library's Python out of its wheel. Each compiled file becomes a list of the names it exports."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable
from importlib.metadata import Distribution
from pathlib import Path, PurePosixPath
from typing import IO

_KEPT = re.compile(r"(\.py|\.json|/VERSION|/METADATA|/trtllm_fused_moe_kernel_launcher\.cu)$")
# FlashInfer carries whole other projects for its compiler, and torchvision can do without its operators.
_NEEDLESS = re.compile(r"flashinfer/data/(?!csrc/|include/)|torchvision.*\.so$")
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
    kept = []
    for name in names:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or _NEEDLESS.match(name):
            continue
        if _KEPT.search(name):
            with read(name) as file:
                content = file.read()
        elif path.suffix == ".so":
            with read(name) as file:
                content = b"\n".join(sorted(set(map(b"".join, _EXPORT.findall(file.read(_SEARCHED_BYTES))))))
        elif name.startswith("flashinfer/"):
            content = b""  # It looks for a kernel's sources before it asks for the kernel.
        else:
            continue
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        kept.append([name, "", str(len(content))])
    # As in a wheel, so that a file that is lost or cut short is noticed.
    for details in folder.glob("*.dist-info"):
        with (details / "RECORD").open("w", encoding="utf-8", newline="") as record:
            csv.writer(record).writerows(kept)
