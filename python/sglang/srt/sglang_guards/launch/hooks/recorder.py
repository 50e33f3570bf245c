"""Writes each process's events to a file of its own, where the check reads them."""

import json
import os
import time
from typing import Any

from ... import plugin
from ...trace import events, hooking, ranks


def install(folder: str) -> None:
    files: dict[int, int] = {}

    def write(event: events.Event) -> None:
        pid = os.getpid()
        if pid not in files:
            files[pid] = os.open(f"{folder}/{pid}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        # Unbuffered, since the last lines matter most and the process may be killed.
        os.write(files[pid], json.dumps([type(event).__name__, time.time(), vars(event)]).encode() + b"\n")

    events.listeners.append(write)
    hooking.hook(ranks.SCHEDULER, _report_patches, "load_plugins")


def _report_patches(module: Any) -> None:
    load = module.load_plugins

    def load_and_report() -> None:
        load()
        events.emit(events.Patches(plugin.applied()))

    module.load_plugins = load_and_report
