"""The libraries that the simulation runs, at the versions that an SGLang pins."""

import contextlib
import importlib.metadata
import re
import sys
import sysconfig
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ...common import releases, versions, wheels
from ...common.errors import CouldNotTell
from . import python_layer

# Only their Python is kept.
_KERNEL_LIBRARIES = (
    *("flashinfer-python", "sglang-kernel", "sgl-deep-gemm", "sgl-deep-ep", "sgl-flash-mla", "sgl-fa3"),
    "quack-kernels",
)
# Torchvision 0.28 goes with torch 2.13.
_TORCHVISION_LEAD = 15


@dataclass(frozen=True)
class Library:
    name: str
    pinned: str
    folder: Path

    @property
    def version(self) -> str:
        """Older than the pinned one, if the index does not have that."""
        return next(iter(importlib.metadata.distributions(path=[str(self.folder)]))).version


def pins(root: Path) -> dict[str, str]:
    """Of a release or a checkout, by distribution."""
    files = (*root.glob("sglang-*.dist-info/METADATA"), *root.glob("pyproject.toml"))
    text = "".join(path.read_text("utf-8") for path in files)
    found = re.findall(r'(?:Requires-Dist: |")([\w-]+)(?:\[\w+\])?==([\w.]+)', text)
    # The core requirements come first, and other devices' extras after them.
    return {name.lower().replace("_", "-"): version for name, version in reversed(found)}


def pins_or_nearest(root: Path | None) -> dict[str, str]:
    """A bare `sglang/` folder has no pins, so it gets those of its release, or of the newest."""
    if root and _KERNEL_LIBRARIES[0] in (own := pins(root)):
        return own
    number = releases.number((root and versions.version(root)) or "")
    return pins(releases.locate(number or versions.NEWEST))


def kernel_libraries(pinned: dict[str, str]) -> list[Library]:
    """Fetches those that the cache lacks. If one cannot be had, the error names all that are missing."""
    wanted = {name: pinned[name] for name in _KERNEL_LIBRARIES if name in pinned}
    wanted["torchvision"] = _torchvision_version()
    found: list[Library] = []
    for name, version in wanted.items():
        # FlashAttention 3 moved out of sglang-kernel, whose older versions serve for both.
        if name == "sgl-fa3" and any((each.folder / "sgl_kernel/flash_attn.py").exists() for each in found):
            continue
        try:
            found.append(Library(name, version, _python_of(name, version)))
        except wheels.NotFetched as error:
            missing = [
                f"{name}=={pin}" for name, pin in wanted.items() if wheels.missing_file(_folder(name, pin))
            ]
            raise _cannot_fetch(missing, error) from error
    return found


def transformers(pinned: dict[str, str]) -> list[Path]:
    """The folders that put the pinned transformers, and what it needs, in front of the installed ones."""
    needed = [Requirement(f"{name}=={pinned[name]}") for name in pinned.keys() & {"transformers"}]
    folders: dict[str, Path] = {}
    for need in needed:
        if need.name not in folders and not _installed(need.name, need.specifier):
            folders[need.name] = _whole(need)
            (fetched,) = importlib.metadata.distributions(path=[str(folders[need.name])])
            further = map(Requirement, fetched.requires or ())
            needed += (each for each in further if not each.marker or each.marker.evaluate({"extra": ""}))
    return list(folders.values())


def _torchvision_version() -> str:
    """Even an installed one gives only its Python, as its operators fit one build of torch."""
    if installed := _installed("torchvision", SpecifierSet()):
        return Version(installed.version).public
    return f"0.{Version(importlib.metadata.version('torch')).minor + _TORCHVISION_LEAD}.0"


def _folder(name: str, version: str) -> Path:
    return releases.cache_dir() / "libraries" / f"{name}-{version}"


def _installed(name: str, versions: SpecifierSet) -> importlib.metadata.Distribution | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        found = importlib.metadata.distribution(name)
        return found if versions.contains(found.version, prereleases=True) else None
    return None


def _downloaded(requirement: str, folder: Path) -> contextlib.AbstractContextManager[Path]:
    print(f"Fetching {requirement} into the cache", file=sys.stderr, flush=True)
    return wheels.downloaded(requirement, folder.parent)


def _python_of(name: str, version: str) -> Path:
    folder = _folder(name, version)
    if not wheels.missing_file(folder):
        return folder
    if folder.is_symlink():  # To an older version, whose files must not be mixed with this one's.
        folder.unlink()
    try:
        with wheels.filling(folder) as scratch:
            if (installed := _installed(name, SpecifierSet(f"=={version}"))) and installed.files:
                python_layer.from_installed(installed, scratch)
            else:
                with _downloaded(f"{name}=={version}", folder) as wheel:
                    python_layer.from_wheel(wheel, scratch)
    except wheels.NotFetched as error:
        older = [offer for offer in error.offered if Version(offer) < Version(version)]
        if not older or folder.exists():
            raise
        substitute = _python_of(name, max(older, key=Version))
        with contextlib.suppress(FileExistsError):
            folder.symlink_to(substitute.name)
    return folder


def _whole(requirement: Requirement) -> Path:
    versions = re.sub(r"[^\w.]+", "_", str(requirement.specifier).removeprefix("=="))
    folder = _folder(requirement.name, f"{versions}-{sysconfig.get_config_var('SOABI')}")
    wanted = f"{requirement.name}{requirement.specifier}"
    try:
        if wheels.missing_file(folder):
            with wheels.filling(folder) as scratch, _downloaded(wanted, folder) as wheel:
                zipfile.ZipFile(wheel).extractall(scratch)
    except wheels.NotFetched as error:
        raise _cannot_fetch([wanted], error) from error
    return folder


def _cannot_fetch(requirements: list[str], error: Exception) -> CouldNotTell:
    return CouldNotTell(
        f"the simulation needs {' '.join(requirements)}, which pip could not download ({error})."
        f" Put those wheels in a folder that PIP_FIND_LINKS names, or copy {releases.cache_dir()} from a"
        " machine that has run this check"
    )
