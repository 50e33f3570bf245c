"""Gets one wheel with pip, so that the user's index, credentials and certificates apply."""

import contextlib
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


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """A scratch folder that becomes `folder` once it is whole."""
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
            if not folder.is_dir():  # Otherwise another process was quicker.
                raise
