"""The server's processes: started without a shell, and gone afterwards whatever happens."""

import contextlib
import ipaddress
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from ...common import scratch
from ..hooks.setup import Setup
from . import machine, shared_memory
from .plan import Plan

_SERVE = Setup.__module__.replace(".setup", ".serve")
_SOCKETS = "sg-"


class RunningServer:
    def __init__(self, plan: Plan, log: Path) -> None:
        self.log = log
        self._plan = plan
        self._nodes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> "RunningServer":
        self._files = contextlib.ExitStack()
        shared_memory.clear_abandoned()
        scratch.clear_abandoned(_SOCKETS, parent := machine.folder_for_sockets())
        machine.require_room()
        with self._files:
            # SGLang leaves its socket files behind.
            self._sockets = self._files.enter_context(scratch.folder(_SOCKETS, parent))
            self._segments = self._files.enter_context(shared_memory.tracked(self._pids))
            self._files = self._files.pop_all()
        try:
            for node in self._plan.nodes:
                self._start(node)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _start(self, node: int) -> None:
        command = [sys.executable, "-m", _SERVE, "serve", *self._plan.args.words()]
        if node:
            # Not a port of its own: a decode server takes any prefill rank's for that of node 0.
            command += ["--node-rank", str(node), "--host", str(ipaddress.ip_address("127.0.0.1") + node)]
        with self.log.open("ab") as log:
            self._nodes.append(
                subprocess.Popen(
                    command,
                    env=self._plan.environment | {"TMPDIR": str(self._sockets)},
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            )

    def __exit__(self, *exception: object) -> None:
        # A second Ctrl-C must not cut this short.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        try:
            processes = self.processes()
            known = {*(each.pid for each in processes), *(node.pid for node in self._nodes)}
            self._segments.note(dead=known)
            for node in self._nodes:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(node.pid, signal.SIGKILL)
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            for node in self._nodes:
                node.communicate()
            _wait_until_dead(processes)
            traced = [int(path.stem) for path in Path(self._plan.setup.trace_dir).glob("[0-9]*")]
            self._segments.note(dead={*known, *traced})
            self._files.close()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def exit_status(self) -> int | None:
        """None while every node runs."""
        return next((status for node in self._nodes if (status := node.poll()) is not None), None)

    def _pids(self) -> list[int]:
        return [process.pid for process in self.processes()]

    def processes(self) -> list[psutil.Process]:
        """By session, which also finds those whose parent has died."""
        sessions = {node.pid for node in self._nodes}
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) in sessions:
                    found.append(psutil.Process(pid))
        return found


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def cpu_seconds(pid: int) -> float:
    """With the compilers that it has started."""
    try:
        process = psutil.Process(pid)
        return sum(sum(member.cpu_times()[:4]) for member in (process, *process.children(recursive=True)))
    except psutil.Error:
        return 0


def _wait_until_dead(processes: list[psutil.Process]) -> None:
    # Orphans stay zombies for good where nothing reaps them, as in many containers.
    for _ in range(200):
        if not (processes := [process for process in processes if is_alive(process.pid)]):
            return
        psutil.wait_procs(processes, timeout=0.1)
