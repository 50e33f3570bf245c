"""Keeps a command going when the reader of its output has left, as `head` does."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast

from .errors import CouldNotTell

# A closed pipe, and a terminal that has hung up.
_NO_READER = (errno.EPIPE, errno.EIO)


class _Guarded:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            # Otherwise Python would try again, and complain, on its way out.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if error.errno not in _NO_READER and self is sys.stdout:
                raise CouldNotTell(f"cannot write the output: {error.strerror}") from error
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """The command still writes its files, and its exit status is still its own."""
    out, err = (cast(TextIO, _Guarded(stream or io.StringIO())) for stream in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield
