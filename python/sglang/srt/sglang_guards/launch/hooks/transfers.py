"""Carries a pair's KV transfer in place of its library, and holds up those that the check wants held."""

import time
from functools import partial

from ...sim.transfers import libraries, link
from ...trace import events
from .. import slow_rooms
from .setup import Setup

_POLL_SECONDS = 0.05


def install(setup: Setup) -> None:
    hold_up = partial(_hold_up, setup.trace_dir)
    libraries.install(link.Settings(setup.pair_key.encode(), not setup.simulated_gpu, hold_up))


def _hold_up(trace_dir: str, room: int) -> None:
    if room >= slow_rooms.FIRST:
        events.emit_once(events.Handover(room, "delayed"), key=str(room))
        while not slow_rooms.release_file(trace_dir, room).exists():
            time.sleep(_POLL_SECONDS)
