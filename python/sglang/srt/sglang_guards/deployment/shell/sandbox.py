"""Runs bash under a system call filter, with caps on its time, memory, processes and output."""

import contextlib
import fcntl
import os
import resource
import select
import shutil
import signal
import time
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import psutil

from ...common.errors import CouldNotTell
from . import system_calls

# The descriptors that watcher.bash knows by number.
_START_FILE, _RECORDS, _LOCK_TAKE, _LOCK_GIVE, _NOWHERE, _ALIVE = range(249, 255)
_STARTING = 246
_WAIT_FOR_LIMITS = f"read -r -N 1 -u {_LOCK_TAKE} _ || exit; printf . >&{_LOCK_GIVE}\n".encode()
MOST_SECONDS = 5
_MOST_MEMORY = 128 << 20
_MOST_OUTPUT = 16 << 20
_MOST_PROCESSES = 256
_POLL_SECONDS = 0.05
_NOT_STARTED = b"cannot start bash: "


class OverLimit(Exception):
    """Its text completes "the script ..."."""


class Ended(NamedTuple):
    status: int
    records: bytes
    output: bytes  # The end of what it printed, to either stream.


def run(start_file: bytes, arguments: Sequence[str]) -> Ended:
    """Bash reads `start_file` first. It gets no environment, where a setting could make it load code."""
    rules = system_calls.for_bash()
    if not (bash := shutil.which("bash") or shutil.which("bash", path=os.defpath)):
        raise CouldNotTell("reading shell text needs bash, which is not installed")
    with contextlib.ExitStack() as opened:

        def own(descriptor: int) -> int:
            opened.callback(os.close, descriptor)
            return descriptor

        start, records, output = (own(_in_memory()) for _ in range(3))
        os.write(start, _WAIT_FOR_LIMITS + start_file)
        take, give = map(own, os.pipe())
        nowhere = own(os.open(os.devnull, os.O_RDWR))
        files = {0: nowhere, 1: output, 2: output, _START_FILE: start, _RECORDS: records}
        files |= {_LOCK_TAKE: take, _LOCK_GIVE: give, _NOWHERE: nowhere}
        files[system_calls.BASH_DESCRIPTOR] = own(os.open(bash, os.O_RDONLY))
        # Every process of the script holds this pipe, so it closes when the last one ends.
        all_ended, files[_ALIVE] = os.pipe()
        own(all_ended)
        # And this one closes as bash starts.
        started, files[_STARTING] = os.pipe()
        own(started)
        if not (pid := os.fork()):
            _become_bash(files, rules, arguments)
        try:
            os.close(files[_ALIVE])
            os.close(files[_STARTING])
            os.read(started, 1)
            _limit(pid)
            os.write(give, b".")
            _watch(pid, all_ended)
        finally:
            for kill in (os.killpg, os.kill):
                with contextlib.suppress(ProcessLookupError):
                    kill(pid, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        sizes = [os.fstat(each).st_size for each in (records, output)]
        if max(sizes) >= _MOST_OUTPUT:
            raise OverLimit(f"prints or passes on more than {_MOST_OUTPUT >> 20} MiB")
        ended = Ended(status, os.pread(records, sizes[0], 0), os.pread(output, 4096, max(0, sizes[1] - 4096)))
    if ended.output.startswith(_NOT_STARTED) and not ended.records:
        raise CouldNotTell(os.fsdecode(ended.output))
    if status < 0 or b"cannot allocate" in ended.output:
        raise OverLimit(f"needs more than {_MOST_MEMORY >> 20} MiB of memory")
    return ended


def _in_memory() -> int:
    descriptor = os.memfd_create("sglang-guards")
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
    return descriptor


def _become_bash(files: dict[int, int], rules: system_calls.Filter, arguments: Sequence[str]) -> NoReturn:
    try:
        os.setsid()
        # Out of the way first, as one may already have the number that another is to get.
        moved = {number: fcntl.fcntl(file, fcntl.F_DUPFD, _ALIVE + 1) for number, file in files.items()}
        for number, file in moved.items():
            os.dup2(file, number, inheritable=number not in (_STARTING, system_calls.BASH_DESCRIPTOR))
        for inherited in set(map(int, os.listdir("/proc/self/fd"))) - set(files):
            os.closerange(inherited, inherited + 1)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and bash would too.
            signal.signal(number, signal.SIG_DFL)
        words = [word.encode(errors="surrogateescape") for word in ("bash", "--norc", *arguments)]
        rules.load()
        environment = {"BASH_ENV": f"/dev/fd/{_START_FILE}"}
        os.execve(system_calls.BASH_DESCRIPTOR, words, environment)
    except BaseException as error:
        os.write(2, _NOT_STARTED + os.fsencode(str(error)))
    finally:
        os._exit(126)


def _limit(pid: int) -> None:
    """Only once it is bash, as we may already be larger. The limit on time holds even if we are killed."""
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: 2 * MOST_SECONDS}
    limits |= {resource.RLIMIT_FSIZE: _MOST_OUTPUT, resource.RLIMIT_DATA: _MOST_MEMORY}
    for kind, most in limits.items():
        already = resource.getrlimit(kind)[1]
        resource.prlimit(pid, kind, (most if already < 0 else min(most, already),) * 2)


def _watch(session: int, all_ended: int) -> None:
    deadline = time.monotonic() + 3 * MOST_SECONDS
    waiting = select.poll()
    waiting.register(all_ended)
    while not waiting.poll(_POLL_SECONDS * 1000):
        sizes, seconds = [], 0.0
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) == session:
                    memory = (process := psutil.Process(pid)).memory_info()
                    sizes.append(memory.rss - memory.shared)
                    seconds += sum(process.cpu_times()[:4])
            if len(sizes) > _MOST_PROCESSES:
                raise OverLimit(f"starts more than {_MOST_PROCESSES} processes at once")
        if sum(sizes) > 2 * _MOST_MEMORY:
            raise OverLimit(f"needs more than {_MOST_MEMORY >> 20} MiB of memory")
        if seconds > MOST_SECONDS or time.monotonic() > deadline:
            raise OverLimit(
                f"does not end within {MOST_SECONDS} s of work, or {3 * MOST_SECONDS} s of waiting"
            )
