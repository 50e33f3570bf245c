"""Writes each process's events to a file of its own, where the check reads them."""

import json
import os
import time
from collections.abc import Callable

from ... import plugin
from ...inventory import hooked
from ...trace import events, hooking


def install(folder: str) -> None:
    files: dict[int, int] = {}

    def write(event: events.Event) -> None:
        pid = os.getpid()
        if pid not in files:
            files[pid] = os.open(f"{folder}/{pid}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        # Unbuffered, since the last lines matter most and the process may be killed.
        os.write(files[pid], json.dumps([type(event).__name__, time.time(), vars(event)]).encode() + b"\n")

    events.listeners.append(write)
    hooking.wrap(hooked.LOAD_PLUGINS, _report_patches)


def _report_patches(load: Callable[[], None]) -> None:
    load()
    events.emit(events.Patches(plugin.applied()))
