"""Spares the fork server from importing torch and transformers a second time.

It has to import SGLang afresh, as SGLang's modules read the environment that the launcher goes on to set.
So a copy of the launcher is put aside just before it imports SGLang, and later becomes the fork server.
"""

import contextlib
import importlib
import json
import multiprocessing.util
import os
import socket
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

_SHARED = (
    *("transformers.modeling_utils", "transformers.models.auto.processing_auto", "triton", "aiohttp"),
    *("transformers.models.auto.tokenization_auto", "fastapi", "openai.types.responses", "gguf"),
    "sgl_kernel",
)
_RANKS_ONLY = ("triton.runtime.interpreter", "tilelang")
_MOST_FILES = 8


def put_aside() -> None:
    _import(_SHARED)
    ours, theirs = socket.socketpair()
    pid = os.fork()
    if not pid:
        ours.close()
        _become_fork_server(theirs)
    theirs.close()
    util: Any = multiprocessing.util
    spawn = util.spawnv_passfds

    def wake_or_spawn(path: Any, words: Sequence[Any], files: Sequence[int]) -> Any:
        if "multiprocessing.forkserver" not in str(words[-1]):
            return spawn(path, words, files)
        util.spawnv_passfds = spawn
        with ours:
            socket.send_fds(ours, [b"!"], files)
            ours.sendall(json.dumps([words[-1], files, dict(os.environ)]).encode())
        return pid

    util.spawnv_passfds = wake_or_spawn


def _import(names: Sequence[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception):  # A process that needs it will run into the error itself.
            importlib.import_module(name)


def _become_fork_server(launcher: socket.socket) -> NoReturn:
    _import(_RANKS_ONLY)
    with launcher, launcher.makefile("rb") as stream:
        woken, received, _, _ = socket.recv_fds(launcher, 1, _MOST_FILES)
        if not woken:
            os._exit(0)
        command, numbers, environment = json.load(stream)
    # The command names its files by the launcher's numbers. Out of their way first, then onto them.
    for high, file in enumerate(received, max(*numbers, *received) + 1):
        os.dup2(file, high)
        os.close(file)
    for high, number in enumerate(numbers, max(*numbers, *received) + 1):
        os.dup2(high, number)
        os.close(high)
    os.environ.clear()
    os.environ.update(environment)
    exec(command, {})
    sys.exit()
