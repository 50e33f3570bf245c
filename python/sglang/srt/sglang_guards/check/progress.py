"""Shows on standard error what the check is doing."""

import sys
import time

_LOG_EVERY_SECONDS = 15


class Progress:
    """A terminal gets one line that is kept up to date, and a log a line now and then."""

    def __init__(self) -> None:
        self._started = self._shown = time.monotonic()
        self._terminal = sys.stderr.isatty()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def stage(self, text: str) -> None:
        self.clear()
        self._print(text, "\n")

    def detail(self, text: str) -> None:
        if self._terminal:
            self.clear()
            self._print(f"  {text}", "")
        elif time.monotonic() - self._shown > _LOG_EVERY_SECONDS:
            self._print(f"  {text}", "\n")

    def clear(self) -> None:
        if self._terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _print(self, text: str, end: str) -> None:
        self._shown = time.monotonic()
        print(f"[{self.seconds:3.0f} s] {text}", end=end, file=sys.stderr, flush=True)
