"""The server's processes: started without a shell, and gone afterwards whatever happens."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from ..hooks.setup import Setup
from .network import OTHER_NODES_OFFSET
from .plan import Plan

_SERVE = Setup.__module__.replace(".setup", ".serve")
_SEGMENTS = tuple(f"/dev/shm/{prefix}" for prefix in ("psm_", "sgl_shm_", "sglang_loads_", "nccl-"))


class Server:
    def __init__(self, plan: Plan, log: Path) -> None:
        self.log = log
        self._plan = plan
        self._nodes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> "Server":
        # SGLang leaves its socket files behind, and their paths must be short.
        self._scratch = tempfile.TemporaryDirectory(prefix="sg-", ignore_cleanup_errors=True)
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
            port = self._plan.args.count("--port") + OTHER_NODES_OFFSET + node
            command += ["--node-rank", str(node), "--port", str(port)]
        with self.log.open("ab") as log:
            self._nodes.append(
                subprocess.Popen(
                    command,
                    env=self._plan.environment | {"TMPDIR": self._scratch.name},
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
            shared_memory = {path for process in processes for path in _shared_memory_of(process)}
            for node in self._nodes:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(node.pid, signal.SIGKILL)
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            for node in self._nodes:
                node.communicate()
            _wait_until_dead(processes)
            traced = [path.stem for path in Path(self._plan.setup.trace_dir).iterdir()]
            for pid in {*traced, *(each.pid for each in processes), *(node.pid for node in self._nodes)}:
                for pattern in (f"sgl_shm_*_{pid}_*", f"multi_tokenizer_args_{pid}"):
                    shared_memory.update(Path("/dev/shm").glob(pattern))
            for path in shared_memory:
                path.unlink(missing_ok=True)
            self._scratch.cleanup()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def exit_status(self) -> int | None:
        """None while every node runs."""
        return next((status for node in self._nodes if (status := node.poll()) is not None), None)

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


def _shared_memory_of(process: psutil.Process) -> list[Path]:
    """The segments that SGLang's message queues made, which a killed process cannot remove."""
    try:
        mappings = Path(f"/proc/{process.pid}/maps").read_text().split()
    except OSError:
        return []
    return [Path(word) for word in mappings if word.startswith(_SEGMENTS)]
