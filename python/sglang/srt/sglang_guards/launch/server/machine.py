"""Tells this machine's trouble from SGLang's and from the user's."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ...common.errors import CouldNotTell
from . import shared_memory

_LEAST_FREE_BYTES = 4 << 20
# A socket's path may have 107 bytes, of which SGLang and multiprocessing take about half.
_LONGEST_SOCKET_FOLDER = 48
# Permissions, a failing or full or read-only disk, a quota, too many files, and bytecode that was cut short.
_SYSTEM_ERROR = re.compile(r"\[Errno (5|13|23|24|28|30|122)\].*|No space left.*|(bad )?marshal data.*")


def require_room() -> None:
    for folder in (shared_memory.FOLDER, Path(tempfile.gettempdir())):
        usage = shutil.disk_usage(folder)
        # A tmpfs with no limit gives no sizes.
        if usage.total and usage.free < _LEAST_FREE_BYTES:
            raise CouldNotTell(
                f"{folder} is full: it has {usage.free >> 10} KiB free, and a server needs more"
            )


def raise_if_in_the_way(errors: Iterable[str]) -> None:
    """For a server that has failed with these errors, and whose files are still there."""
    require_room()
    for error in errors:
        if found := _SYSTEM_ERROR.search(error):
            advice = "; a .pyc file was cut short, so remove the check's cache" * ("marshal" in found[0])
            raise CouldNotTell(f"this machine is in the way: {found[0]}{advice}")


def folder_for_sockets() -> Path:
    for folder in (tempfile.gettempdir(), "/tmp", "/var/tmp", str(shared_memory.FOLDER)):
        if len(os.fsencode(folder)) <= _LONGEST_SOCKET_FOLDER and os.access(folder, os.W_OK | os.X_OK):
            return Path(folder)
    raise CouldNotTell(
        f"TMPDIR is too long for a socket's path: set one of {_LONGEST_SOCKET_FOLDER} bytes or fewer"
    )
