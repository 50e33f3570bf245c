"""What Mooncake and NIXL have in common: registered memory, and writes into a peer's.

A write travels over loopback, as its addresses and whatever values they hold.
"""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, NamedTuple

import numpy as np

from . import memory, pages


class Settings(NamedTuple):
    key: bytes  # The two servers of a pair share it.
    has_values: bool
    hold_up: Callable[[int], None]  # Called with a request's room, before each write into its pages.


class Link:
    """One rank's end."""

    def __init__(self, settings: Settings) -> None:
        self.regions: dict[int, int] = {}  # Their sizes, by address.
        self._settings = settings
        self._memory = memory.OnCard() if settings.has_values else memory.Simulated()
        self._listener = Listener(("127.0.0.1", 0), authkey=settings.key, backlog=64)
        self.port = int(self._listener.address[1])
        self._notes: dict[str, list[bytes]] = defaultdict(list)
        self._peers: dict[int, Connection] = {}
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def write(
        self, port: int, sources: Any, targets: Any, sizes: Any, note: tuple[str, bytes] | None = None
    ) -> bool:
        """Whether it went through. The peer gets the note once the bytes are there."""
        pieces = np.array([sources, targets, sizes], dtype=np.int64).T.reshape(-1, 3)
        if stray := self.outside(pieces[:, 0], pieces[:, 2]):
            pages.report(f"a transfer reads {stray}")
            return False
        carried = [self._memory.read(source, size) for source, _, size in pieces.tolist()]
        with self._sending:
            try:
                if port not in self._peers:
                    self._peers[port] = Client(("127.0.0.1", port), authkey=self._settings.key)
                    self._peers[port].send(pages.buffers)
                self._peers[port].send((pieces, carried, pages.origin(), note))
                stray = self._peers[port].recv()
            except (OSError, EOFError):
                return False
        if stray:
            pages.report(f"a transfer writes {stray} on the decode server")
        return not stray

    def take_notes(self) -> dict[str, list[bytes]]:
        with self._receiving:
            notes, self._notes = self._notes, defaultdict(list)
        return dict(notes)

    def outside(self, addresses: Any, sizes: Any) -> str:
        """Describes the first piece that lies in no registered buffer."""
        starts, lengths = np.array([(0, 0), *sorted(self.regions.items())], dtype=np.int64).T
        # Buffers may overlap, so each counts with the furthest end so far.
        ends = np.maximum.accumulate(starts + lengths)[np.searchsorted(starts, addresses, "right") - 1]
        for address, size, end in np.array([addresses, sizes, ends]).T[
            (addresses + sizes > ends) & (sizes > 0)
        ]:
            where = f"{address + size - end} bytes past the end of a" if address <= end else "in no"
            return f"{size} bytes that {'reach' if address <= end else 'lie'} {where} registered buffer"
        return ""

    def _accept(self) -> None:
        while True:
            with contextlib.suppress(Exception):  # Whoever lacks the key is no peer.
                threading.Thread(target=self._serve, args=[self._listener.accept()], daemon=True).start()

    def _serve(self, peer: Connection) -> None:
        with contextlib.suppress(OSError, EOFError):
            senders_buffers = peer.recv()
            while True:
                pieces, carried, origin, note = peer.recv()
                if len(pieces) and (room := pages.room_at(int(pieces[0, 1]))) is not None:
                    self._settings.hold_up(room)
                with self._receiving:
                    if not (stray := self.outside(pieces[:, 1], pieces[:, 2])):
                        pages.arrive(pieces.tolist(), senders_buffers, origin)
                        for target, content in zip(pieces[:, 1].tolist(), carried, strict=True):
                            if content:
                                self._memory.write(target, content)
                        if note:
                            self._notes[note[0]].append(note[1])
                peer.send(stray)
