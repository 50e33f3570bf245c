"""The system calls that bash may make while it reads a script. The kernel refuses all others.

None of them starts a program, changes a file, opens a socket or sends a signal, whatever the script says.
"""

import ctypes
import errno
import functools
import os

from ...common.errors import CouldNotTell

_HARMLESS = """
    read readv pread64 write writev lseek dup dup2 dup3 fcntl pipe pipe2 poll ppoll select pselect6
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64
    getcwd chdir fchdir umask brk mmap mprotect mremap munmap madvise futex
    clone fork vfork wait4 exit exit_group rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack
    getpid getppid gettid getpgrp getpgid getuid geteuid getgid getegid getgroups getresuid getresgid
    uname sysinfo getrusage getrlimit times time gettimeofday clock_gettime getrandom
    arch_prctl set_tid_address set_robust_list rseq
"""
# Bash is started from this descriptor, which then closes. Bash itself starts programs by another call.
BASH_DESCRIPTOR = 247
# From seccomp.h.
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_DIFFERS, _EQUALS, _MASKED_EQUALS = 1, 4, 7
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}


class _Condition(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("comparison", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


class Filter:
    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libseccomp.so.2")
        except OSError as error:
            raise CouldNotTell(
                "reading shell text safely needs Linux and libseccomp: install libseccomp2 or libseccomp"
            ) from error
        self._library.seccomp_init.restype = ctypes.c_void_p
        self._rules = ctypes.c_void_p(self._library.seccomp_init(_FAIL_WITH | errno.EPERM))

    def add(self, name: str, action: int, *conditions: _Condition) -> None:
        """A call that this processor lacks gets no rule, and a call with no rule is refused."""
        number = self._library.seccomp_syscall_resolve_name(name.encode())
        array = (_Condition * len(conditions))(*conditions)
        self._library.seccomp_rule_add_array(self._rules, action, number, len(array), array)

    def load(self) -> None:
        """For good, in this process and in all that it forks."""
        if failure := self._library.seccomp_load(self._rules):
            raise OSError(-failure, f"the kernel takes no seccomp filter: {os.strerror(-failure)}")


@functools.cache
def for_bash() -> Filter:
    rules = Filter()
    for name in _HARMLESS.split():
        rules.add(name, _ALLOW)
    rules.add("execveat", _ALLOW, _Condition(0, _EQUALS, BASH_DESCRIPTOR))
    rules.add("prlimit64", _ALLOW, _Condition(2, _EQUALS, 0))  # Reads a limit, and sets none.
    rules.add("clone3", _FAIL_WITH | errno.ENOSYS)  # The C library then uses clone.
    rules.add("ioctl", _FAIL_WITH | errno.ENOTTY)
    # Bash skips a command whose `> log` fails. So opening for writing does nothing and "fails" with error 0,
    # which bash reads as descriptor 0: its own standard input, which it then must not lose by closing it.
    for name, flags in _FLAGS_ARGUMENT.items():
        rules.add(name, _ALLOW, _Condition(flags, _MASKED_EQUALS, os.O_ACCMODE | os.O_CREAT | os.O_TRUNC, 0))
        for mode in (os.O_WRONLY, os.O_RDWR):
            rules.add(name, _FAIL_WITH, _Condition(flags, _MASKED_EQUALS, os.O_ACCMODE | os.O_EXCL, mode))
    rules.add("close", _FAIL_WITH, _Condition(0, _EQUALS, 0))
    rules.add("close", _ALLOW, _Condition(0, _DIFFERS, 0))
    return rules
