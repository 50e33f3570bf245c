"""Gets one wheel with pip, so that the user's index, credentials and certificates apply."""

import contextlib
import csv
import ctypes
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from . import scratch
from .errors import CouldNotTell

_DOWNLOADING, _UNPACKING = ".download-", ".unpack-"
_PR_SET_PDEATHSIG = 1


class NotFetched(Exception):
    """`offered` holds the versions that the index has for this Python, if it answered."""

    def __init__(self, pip_errors: str) -> None:
        super().__init__(pip_errors.strip().rpartition("\n")[2])
        found = re.search(r"\(from versions: (\d.*)\)", pip_errors)
        self.offered = found[1].split(", ") if found else []


@contextlib.contextmanager
def downloaded(requirement: str, folder: Path) -> Iterator[Path]:
    """The wheel, for as long as the block lasts. On a terminal, pip draws its progress."""
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--no-cache-dir"]
    with scratch.folder(_DOWNLOADING, folder) as work:
        done = subprocess.run(
            [*pip, "--retries", "2", "--dest", work, requirement],
            stdout=sys.stderr if sys.stderr.isatty() else subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"TMPDIR": str(work)},
            preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        )
        if done.returncode:
            raise NotFetched(done.stderr)
        yield next(work.glob("*.whl"))


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def clear_abandoned(cache: Path) -> None:
    """What a killed download has left."""
    for folder in cache.glob("*/"):
        for prefix in (_DOWNLOADING, _UNPACKING):
            scratch.clear_abandoned(prefix, folder)


def missing_file(folder: Path) -> str | None:
    """One that the wheel unpacked there has lost in whole or in part, as to a cleaner or a copy cut short."""
    for name in ("METADATA", "RECORD"):
        if not any(each.stat().st_size for each in folder.glob(f"*.dist-info/{name}")):
            return name
    lines = (
        line
        for each in folder.glob("*.dist-info/RECORD")
        for line in each.read_text("utf-8", "replace").splitlines()
    )
    # Where pip did the unpacking, it also lists scripts and bytecode.
    rows = (row for row in csv.reader(lines) if row and not re.search(r"^\.\./|\.pyc$", row[0]))
    return next((row[0] for row in rows if _is_short(f"{folder}/{row[0]}", "".join(row[2:]))), None)


def _is_short(file: str, size: str) -> bool:
    try:
        return os.stat(file).st_size < int(size or 0)
    except (OSError, ValueError):
        return True


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """A scratch folder that becomes `folder` once it is whole, or gives it the files that it lacks."""
    clear_abandoned(folder.parent.parent)
    with contextlib.ExitStack() as stack:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            work = stack.enter_context(scratch.folder(_UNPACKING, folder.parent))
        except OSError as error:
            raise CouldNotTell(f"cannot write to the cache (set SGLANG_GUARDS_CACHE): {error}") from error
        (unpacked := work / folder.name).mkdir()
        yield unpacked
        try:
            unpacked.rename(folder)
        except OSError:
            _add_missing(unpacked, folder)


def _add_missing(whole: Path, folder: Path) -> None:
    """The files that are whole stay, since another process may be using them."""
    try:
        for file in [path for path in whole.rglob("*") if path.is_file()]:
            if _is_short(str(target := folder / file.relative_to(whole)), str(file.stat().st_size)):
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
    except OSError as error:
        raise CouldNotTell(f"cannot mend {folder}, so remove it: {error}") from error
