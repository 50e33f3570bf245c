"""Finds the SGLang that `--sglang` names, downloading a release if need be."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .errors import BadInput, CouldNotTell
from .patching.support import NEWEST

_RELEASE = re.compile(r"v?(\d+(?:\.\d+)+(?:(?:a|b|rc)\d+)?(?:\.post\d+)?)")


def cache_dir() -> Path:
    if chosen := os.environ.get("SGLANG_GUARDS_CACHE"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sglang-guards"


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
    if release := _RELEASE.fullmatch(spec):
        return _download(release[1])
    if folder.is_dir():
        raise BadInput(f"{spec} is no SGLang checkout: it has neither sglang/ nor python/sglang/")
    raise BadInput(f"--sglang {spec!r} is neither a release number nor a directory")


def locate_or_newest(spec: str | None) -> Path:
    """As `locate`, but where no SGLang is installed the default is the newest supported release."""
    return locate(NEWEST if spec is None and not installed() else spec)


def installed() -> Path | None:
    spec = importlib.util.find_spec("sglang")
    roots = (Path(folder).parent for folder in (spec and spec.submodule_search_locations) or ())
    return next(filter(_holds_sglang, roots), None)


def _holds_sglang(root: Path) -> bool:
    return (root / "sglang" / "srt" / "server_args.py").is_file()


def _download(version: str) -> Path:
    root = cache_dir() / "releases" / version
    if _holds_sglang(root):
        return root
    if sys.stderr.isatty():
        print(f"Downloading SGLang {version} into {root}", file=sys.stderr)
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=root.parent, prefix=".download-")
    except OSError as error:
        raise CouldNotTell(f"cannot write to the cache (set SGLANG_GUARDS_CACHE): {error}") from error
    with scratch:
        unpacked = Path(scratch.name) / version
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:"]
        done = subprocess.run(
            [*pip, "--target", str(unpacked), f"sglang=={version}"], capture_output=True, text=True
        )
        if done.returncode:
            raise _why_not(version, done.stderr)
        try:
            # Only a whole download gets the final name.
            unpacked.rename(root)
        except OSError:
            if not _holds_sglang(root):  # Otherwise another process was quicker.
                raise
    return root


def _why_not(version: str, pip_errors: str) -> Exception:
    offered = re.search(r"\(from versions: (\d.*)\)", pip_errors)
    if offered:
        return BadInput(f"unknown SGLang release {version}; the newest is {offered[1].split(', ')[-1]}")
    last_line = pip_errors.strip().rpartition("\n")[2]
    return CouldNotTell(f"could not download SGLang {version}: {last_line}")
