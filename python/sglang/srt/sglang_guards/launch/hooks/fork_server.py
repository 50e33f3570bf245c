"""Forks the server's processes from one that has done the importing, which real CUDA would not survive.

That one cannot be the launcher: SGLang's modules read settings that the launcher goes on to make. So two
copies of the launcher are put aside before it imports SGLang. The first imports at once, on another core,
with the settings that the launcher made last time. If a setting that it read has turned out otherwise, the
second takes its place, and imports then.
"""

import contextlib
import importlib
import json
import multiprocessing.context
import multiprocessing.util
import os
import socket
import sys
from collections.abc import Sequence
from typing import Any, NoReturn
from unittest import mock

from ...common import versions
from ...trace import events
from . import environment
from .setup import Setup

_SHARED = (
    *("transformers.modeling_utils", "transformers.models.auto.processing_auto", "triton", "aiohttp"),
    *("transformers.models.auto.tokenization_auto", "fastapi", "openai.types.responses", "gguf"),
    "sgl_kernel",
)
_PRELOAD = f"{__package__}.preload"
_MOST_FILES = 8


def install() -> None:
    for name in _SHARED:
        with contextlib.suppress(Exception):  # A process that needs it will run into the error itself.
            importlib.import_module(name)
    # Before the copies are made: the DP controller, which one of them starts, may start the ranks.
    at_waking = dict[str, str]()
    _start_by_forking(at_waking)
    inherited, copies = dict(os.environ), list[tuple[int, socket.socket]]()
    for goes_ahead in (True, False):
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            for line in (ours, *(line for _, line in copies)):
                line.close()
            _become_fork_server(theirs, goes_ahead)
        theirs.close()
        copies.append((pid, ours))
    util: Any = multiprocessing.util
    spawn = util.spawnv_passfds

    def wake_or_spawn(path: Any, words: Sequence[Any], files: Sequence[int]) -> Any:
        if "multiprocessing.forkserver" not in str(words[-1]):
            return spawn(path, words, files)
        util.spawnv_passfds = spawn
        at_waking.update(os.environ)
        order = json.dumps([words[-1], files, environment.changes_since(inherited)]).encode()
        woken = next((pid for pid, line in copies if _takes(line, order, files)), None)
        for _, line in copies:
            line.close()
        return woken or spawn(path, words, files)

    util.spawnv_passfds = wake_or_spawn
    multiprocessing.set_forkserver_preload([_PRELOAD])


def _start_by_forking(at_waking: dict[str, str]) -> None:
    def start(process: Any) -> Any:
        if multiprocessing.parent_process():
            return contexts.ForkProcess._Popen(process)
        process._config["settings"] = _SetOnArrival(environment.changes_since(at_waking) if at_waking else {})
        return contexts.ForkServerProcess._Popen(process)

    def start_spawned(process: Any) -> Any:
        """As uvicorn's tokenizer workers are. Only the launcher has the fork server."""
        return spawn_process(process) if multiprocessing.parent_process() else start(process)

    contexts: Any = multiprocessing.context
    spawn_process = contexts.SpawnProcess._Popen
    contexts.Process._Popen, contexts.SpawnProcess._Popen = staticmethod(start), staticmethod(start_spawned)


class _SetOnArrival:
    """Gives a process the settings that the launcher has made since the fork server started."""

    def __init__(self, changes: environment.Changes) -> None:
        self._changes = changes

    def __reduce__(self) -> tuple[Any, ...]:
        return environment.apply, (self._changes,)


def _takes(copy: socket.socket, order: bytes, files: Sequence[int]) -> bool:
    with contextlib.suppress(OSError):
        socket.send_fds(copy, [b"!"], files)
        copy.sendall(order + b"\n")
        return bool(copy.recv(1))
    return False


def _become_fork_server(launcher: socket.socket, goes_ahead: bool) -> NoReturn:
    setup = Setup.from_environment()
    guess = environment.Guess(versions.version(setup.sglang_root), setup.simulated_gpu, *setup.architectures)
    # What it meets under a wrong guess must not reach the verdict.
    held: list[events.Event] = []
    if goes_ahead:
        with mock.patch.object(events, "listeners", [held.append]), guess.assumed():
            importlib.import_module(_PRELOAD)
    with launcher, launcher.makefile("rb") as stream:
        woken, received, _, _ = socket.recv_fds(launcher, 1, _MOST_FILES)
        if not woken:
            os._exit(0)
        command, numbers, changes = json.loads(stream.readline())
        if not guess.settle(changes):
            os._exit(0)
        launcher.sendall(b"!")
    for event in held:
        events.emit(event)
    # The command names its files by the launcher's numbers. Out of their way first, then onto them.
    for high, file in enumerate(received, max(*numbers, *received) + 1):
        os.dup2(file, high)
        os.close(file)
    for high, number in enumerate(numbers, max(*numbers, *received) + 1):
        os.dup2(high, number)
        os.close(high)
    exec(command, {})
    sys.exit()
