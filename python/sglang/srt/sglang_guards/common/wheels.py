"""Gets one wheel with pip, so that the user's index, credentials and certificates apply."""

import contextlib
import csv
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .errors import CouldNotTell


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
    with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
        done = subprocess.run(
            [*pip, "--retries", "2", "--dest", scratch, requirement],
            stdout=sys.stderr if sys.stderr.isatty() else subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        if done.returncode:
            raise NotFetched(done.stderr)
        yield next(Path(scratch).glob("*.whl"))


def missing_file(folder: Path) -> str | None:
    """One that the wheel unpacked there has lost, as to a cleaner of old files or a copy cut short."""
    for name in ("METADATA", "RECORD"):
        if not any(folder.glob(f"*.dist-info/{name}")):
            return name
    lines = (
        line
        for each in folder.glob("*.dist-info/RECORD")
        for line in each.read_text("utf-8", "replace").splitlines()
    )
    # Where pip did the unpacking, it also lists scripts and bytecode.
    names = (row[0] for row in csv.reader(lines) if row and not re.search(r"^\.\./|\.pyc$", row[0]))
    return next((name for name in names if not os.path.exists(f"{folder}/{name}")), None)


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """A scratch folder that becomes `folder` once it is whole, or gives it the files that it lacks."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpack-")
    except OSError as error:
        raise CouldNotTell(f"cannot write to the cache (set SGLANG_GUARDS_CACHE): {error}") from error
    with scratch:
        (unpacked := Path(scratch.name) / folder.name).mkdir()
        yield unpacked
        try:
            unpacked.rename(folder)
        except OSError:
            _add_missing(unpacked, folder)


def _add_missing(whole: Path, folder: Path) -> None:
    """The files that are there stay, since another process may be using them."""
    try:
        for file in [path for path in whole.rglob("*") if path.is_file()]:
            if not (target := folder / file.relative_to(whole)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
    except OSError as error:
        raise CouldNotTell(f"cannot mend {folder}, so remove it: {error}") from error
