"""Shows on standard error what the check is doing."""

import sys
import time
from collections.abc import Collection

from rich.cells import cell_len, set_cell_size

from ..common import terminal
from ..common.text import without_secrets

_LOG_EVERY_SECONDS = 15


class Progress:
    """A terminal gets one line that is kept up to date, and a log a line now and then."""

    def __init__(self, secrets: Collection[str] = ()) -> None:
        self._started = self._shown = time.monotonic()
        self._terminal = sys.stderr.isatty()
        self._secrets = secrets
        self._open_columns = 0  # Of a line that the next one will replace.

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def stage(self, text: str) -> None:
        self._print(text, passing=False)

    def detail(self, text: str) -> None:
        if self._terminal or time.monotonic() - self._shown > _LOG_EVERY_SECONDS:
            self._print(f"  {text}", passing=self._terminal)

    def clear(self) -> None:
        if self._open_columns:
            print(f"\r{' ' * self._open_columns}\r", end="", file=sys.stderr, flush=True)
        self._open_columns = 0

    def _print(self, text: str, passing: bool) -> None:
        self.clear()
        line = terminal.fit_for(sys.stderr, f"[{self.seconds:3.0f} s] {without_secrets(text, self._secrets)}")
        # A line that fills the last column would wrap on some terminals, and could not be replaced.
        if cell_len(line) > (room := terminal.width_of(sys.stderr) - 1):
            line = set_cell_size(line, room - 3) + "..."
        self._shown, self._open_columns = time.monotonic(), cell_len(line) * passing
        print(line, end="" if passing else "\n", file=sys.stderr, flush=True)
