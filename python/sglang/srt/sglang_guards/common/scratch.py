"""Temporary folders that the next run clears away if this one is killed."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

# Locked for as long as the folder is in use. The system lifts the lock however its holder ends.
_LOCK = ".sglang-guards-lock"


@contextlib.contextmanager
def folder(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name,
        Path(name, f"{_LOCK}-new").open("w") as lock,
    ):
        # Named only once it is locked. Where nothing can be locked, the folder is never taken for abandoned.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, Path(name, _LOCK))
        yield Path(name)


def clear_abandoned(
    prefix: str, parent: Path | None = None, first: Callable[[Path], None] | None = None
) -> None:
    """Removes this user's folders whose run has died, after calling `first` on each."""
    with contextlib.suppress(OSError):
        for each in (parent or Path(tempfile.gettempdir())).glob(f"{prefix}*"):
            with contextlib.suppress(OSError):
                if each.is_symlink() or each.stat().st_uid != os.getuid():
                    continue
                with (each / _LOCK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if first:
                        first(each)
                    shutil.rmtree(each, ignore_errors=True)
