"""Finds ruff and isort, which the base install leaves out: in the environment, or else in the cache."""

import contextlib
import importlib
import importlib.metadata
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from packaging.requirements import Requirement

from ..common import releases, wheels
from ..common.errors import CouldNotTell

_RUFF, _ISORT = Requirement("ruff>=0.15"), Requirement("isort>=5.13")
# These are one wheel for every Python, and need no other package.
_LONE_ISORT = Requirement(f"{_ISORT},<8")


def ruff() -> str:
    """The path of the program."""
    for program in _installed_ruffs():
        with contextlib.suppress(OSError, ValueError):
            said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
            _, version, *_ = said.split()
            if _RUFF.specifier.contains(version, prereleases=True):
                return program
    return str(_fetched(_RUFF, f"ruff-{sysconfig.get_platform()}", "*.data/scripts/ruff"))


def isort() -> ModuleType:
    """The library, as starting the program for each file would take seconds in all."""
    installed = next(iter(importlib.metadata.distributions(name=_ISORT.name)), None)
    if not (installed and _ISORT.specifier.contains(installed.version, prereleases=True)):
        sys.path.insert(0, str(_fetched(_LONE_ISORT, "isort", "isort/__init__.py").parents[1]))
    return importlib.import_module("isort")


def _installed_ruffs() -> Iterator[str]:
    """This Python's, then the one on the PATH."""
    with contextlib.suppress(ImportError, FileNotFoundError):
        yield importlib.import_module("ruff.__main__").find_ruff_bin()
    yield from filter(None, [shutil.which("ruff")])


def _fetched(requirement: Requirement, name: str, pattern: str) -> Path:
    """The file that matches the pattern in the tool's wheel, which is unpacked in the cache at first use."""
    folder = releases.cache_dir() / "tools" / name
    if folder.exists() and not any(folder.glob(pattern)):
        shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        print(f"Fetching {requirement.name} into the cache", file=sys.stderr, flush=True)
        try:
            with (
                wheels.filling(folder) as scratch,
                wheels.downloaded(str(requirement), folder.parent) as wheel,
            ):
                zipfile.ZipFile(wheel).extractall(scratch)
                for program in scratch.glob("*.data/scripts/*"):
                    program.chmod(0o755)
        except wheels.NotFetched as error:
            raise CouldNotTell(
                f"`branch` formats its commits with {requirement.name}, which is not installed and which pip "
                f"could not download ({error}); install the formatters: pip install '{_RUFF}' '{_ISORT}'"
            ) from error
    if found := next(folder.glob(pattern), None):
        return found
    raise CouldNotTell(f"{folder} holds no {requirement.name}; remove that folder")
