"""Finds the SGLang that `--sglang` names, downloading a release if need be."""

import functools
import importlib.util
import os
import zipfile
from pathlib import Path

from packaging.version import InvalidVersion, Version

from . import settings, wheels
from .errors import BadInput, CouldNotTell
from .versions import NEWEST


def cache_dir() -> Path:
    return Path(settings.cache_folder())


def locate(spec: str | None) -> Path:
    """The folder that holds `sglang/` for a release number, a directory or, by default, the installed one."""
    if spec is None:
        if root := installed():
            return root
        raise BadInput("SGLang is not installed: pass --sglang with a release number or a directory")
    folder = Path(os.path.expanduser(spec)).resolve()
    for root in (folder, folder / "python", folder.parent if folder.name == "sglang" else folder):
        if _holds_sglang(root):
            return root
    if release := number(spec):
        return _download(release, cache_dir())
    if folder.is_dir():
        raise BadInput(f"{spec} is no SGLang checkout: it has neither sglang/ nor python/sglang/")
    raise BadInput(f"--sglang {spec!r} is neither a release number nor a directory")


def number(text: str) -> str | None:
    """The published release that the text names, if it names one."""
    try:
        version = Version(text)
    except InvalidVersion:
        return None
    return str(version) if version.release[1:] and not (version.local or version.is_devrelease) else None


def locate_or_newest(spec: str | None) -> Path:
    """As `locate`, but where no SGLang is installed the default is the newest supported release."""
    return locate(NEWEST if spec is None and not installed() else spec)


def installed() -> Path | None:
    spec = importlib.util.find_spec("sglang")
    roots = (Path(folder).parent for folder in (spec and spec.submodule_search_locations) or ())
    return next(filter(_holds_sglang, roots), None)


def _holds_sglang(root: Path) -> bool:
    return (root / "sglang" / "srt" / "server_args.py").is_file()


@functools.cache  # Looking for each of a release's files takes a twentieth of a second.
def _download(version: str, cache: Path) -> Path:
    root = cache / "releases" / version
    wheels.clear_abandoned(cache)
    missing = wheels.missing_file(root)
    try:
        if missing:
            with (
                wheels.filling(root) as scratch,
                wheels.downloaded(f"sglang=={version}", root.parent) as wheel,
            ):
                zipfile.ZipFile(wheel).extractall(scratch)
    except wheels.NotFetched as error:
        if root.exists():
            raise CouldNotTell(
                f"the cached SGLang in {root} lacks {missing} or a part of it,"
                f" and pip could not download it again: {error}"
            ) from error
        if error.offered:
            raise BadInput(f"unknown SGLang release {version}; the newest is {error.offered[-1]}") from error
        raise CouldNotTell(f"could not download SGLang {version}: {error}") from error
    return root
