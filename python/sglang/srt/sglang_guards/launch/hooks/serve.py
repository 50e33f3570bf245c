"""`sglang serve`, watched. Multiprocessing runs this module again in every process that it spawns."""

import os
import signal
import threading

from . import as_typed, fork_server
from .prepare import prepare
from .setup import Setup


def _die_with_the_check() -> None:
    """The check holds our standard input open, so it closes even if the check is killed outright."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_die_with_the_check, daemon=True).start()

if __name__ in ("__main__", "__mp_main__"):
    prepare()

if __name__ == "__main__":
    if Setup.from_environment().simulated_gpu:
        fork_server.install()
    as_typed.install()
    from sglang.cli.main import main

    main()
