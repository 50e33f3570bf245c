"""Gives all of a simulated rank's gloo groups one network thread.

Gloo's own way is a thread for each group, which wakes a hundred times a second. With 32 ranks on two cores,
that is half of all their time.
"""

import functools
import os
from datetime import timedelta
from typing import Any

from ...common.imports import after_import

PASSES_ON = (RuntimeError,)  # Gloo's, when a peer is gone.


def install() -> None:
    if interface := os.environ.get("GLOO_SOCKET_IFNAME"):
        after_import("torch.distributed", functools.partial(_share_a_device, interface.partition(",")[0]))


def _share_a_device(interface: str, module: Any) -> None:
    gloo = module.ProcessGroupGloo
    start = gloo.__init__
    device = functools.cache(lambda: gloo.create_device(interface=interface))

    def start_on_it(self: Any, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        # A device tells its callers apart by their ranks alone, so no member may call before all are here.
        if store.add("members", 1) == size:
            store.set("complete", "")
        store.wait(["complete"], timeout)
        options = gloo._Options()
        options._devices, options._timeout = [device()], timeout
        start(self, store, rank, size, options)

    gloo.__init__ = start_on_it
