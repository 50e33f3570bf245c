"""Keeps a list of a server's files in /dev/shm, which its processes cannot remove once they are killed."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ...common import scratch

FOLDER = Path("/dev/shm")
_PREFIX, _LIST = "sglang-guards-", "segments"
_POLL_SECONDS = 0.2
# A process maps a segment as soon as it has made it. One that none of ours maps by then is someone else's.
_UNCLAIMED_SECONDS = 3
_NAMED_AFTER_PID = re.compile(r"sgl_shm_[a-z_]+_(\d+)_\w+|multi_tokenizer_args_(\d+)")


class Segments:
    def __init__(self, listed_in: Path, pids: Callable[[], Collection[int]]) -> None:
        self._list, self._pids = listed_in / _LIST, pids
        self._earlier = _present()
        self._first_seen: dict[tuple[str, int], float] = {}
        self._ours: set[tuple[str, int]] = set()

    def note(self, dead: Collection[int] = ()) -> None:
        """Lists the new segments that the server's processes have mapped, or that are named after one."""
        now, new = time.monotonic(), _present() - self._earlier - self._ours
        if not dead:
            new = {each for each in new if now - self._first_seen.setdefault(each, now) < _UNCLAIMED_SECONDS}
        if not new:
            return
        pids = self._pids()
        mapped = {inode for pid in pids for inode in _mapped_by(pid)}
        for name, inode in new:
            maker = _NAMED_AFTER_PID.fullmatch(name)
            if inode in mapped or (maker and int(maker[1] or maker[2]) in {*pids, *dead}):
                self._ours.add((name, inode))
                with contextlib.suppress(OSError), self._list.open("a") as file:
                    file.write(f"{inode} {name}\n")

    def remove(self) -> None:
        _remove(self._ours)


@contextlib.contextmanager
def tracked(pids: Callable[[], Collection[int]]) -> Iterator[Segments]:
    """The list lies in /dev/shm itself, where the next run finds it if this one is killed."""
    with scratch.folder(_PREFIX, FOLDER) as folder:
        segments, done = Segments(folder, pids), threading.Event()

        def follow() -> None:
            while not done.wait(_POLL_SECONDS):
                segments.note()

        (follower := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield segments
        finally:
            done.set()
            follower.join()
            segments.remove()


def clear_abandoned() -> None:
    def remove_listed(folder: Path) -> None:
        lines = (folder / _LIST).read_text().splitlines() if (folder / _LIST).exists() else []
        _remove({(found[2], int(found[1])) for line in lines if (found := re.fullmatch(r"(\d+) (.+)", line))})

    scratch.clear_abandoned(_PREFIX, FOLDER, first=remove_listed)


def _remove(segments: set[tuple[str, int]]) -> None:
    """With the inode, since a live server may have taken up the name."""
    for name, _ in segments & _present():
        with contextlib.suppress(OSError):
            (FOLDER / name).unlink()


def _present() -> set[tuple[str, int]]:
    with os.scandir(FOLDER) as entries:
        return {(entry.name, entry.inode()) for entry in entries}


def _mapped_by(pid: int) -> list[int]:
    """By inode, as a semaphore is mapped under a name that it no longer has."""
    try:
        mappings = Path(f"/proc/{pid}/maps").read_text(errors="replace")
    except OSError:
        return []
    return list(map(int, re.findall(rf" (\d+) +{re.escape(str(FOLDER))}/", mappings)))
