"""Puts Python's tracebacks together from lines that several processes wrote, behind whatever prefixes."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

_FRAME = re.compile(r'(.{0,400}?)\s*File "([^"]+)", line (\d+)(?:, in (\S+))?')
_START = re.compile(r"Traceback \(most recent call last\):")
_GOES_ON = re.compile("During handling of the above exception|The above exception was the direct cause")
# A class of errors, or any other class with a message, but not a logger's "INFO:" or "Warning:".
_EXCEPTION = re.compile(
    r"(?:[\w<>]+\.)*(\w*(?:Error|Exception|Exit|Interrupt)(?=:|$)|(?:[A-Z][a-z]+){2,}(?<!Warning)(?=: ))"
)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.,]+(Z|[+-]\d\d:?\d\d)?|\b\d\d:\d\d:\d\d([.,]\d+)?")
_RANK = re.compile(r"\b((?:(?:DP|PP|TP|EP|ATTN_CP|MOE_DP)\d+ ?)+)\]")
_MOST_WRITERS, _MOST_FRAMES = 256, 300
# For each traceback under way, this many lines may pass before a writer that has gone silent is given up.
_PATIENCE = 1000


class Frame(NamedTuple):
    path: str
    line: int
    function: str


@dataclass
class Traceback:
    line: int  # Of the log.
    rank: str = ""
    is_fatal: bool = False  # SGLang says that it ends one of its processes.
    has_heading: bool = True  # Otherwise the log may begin within it.
    frames: list[Frame] = field(default_factory=list)  # Outer first.
    error: str = ""  # Empty if the log ends before it.
    during: "Traceback | None" = None  # The one that was being handled.

    @property
    def chain(self) -> "list[Traceback]":
        """The earliest first, and itself last."""
        links = [self]
        while earlier := links[-1].during:
            links.append(earlier)
        return links[::-1]


class Reader:
    """A writer is known by the prefix of its lines, less the time."""

    def __init__(self) -> None:
        self.found: list[Traceback] = []
        self._open: dict[str, Traceback] = {}
        self._headings: list[tuple[str, Traceback]] = []
        self._ended: dict[str, Traceback] = {}
        self._chained: dict[str, Traceback] = {}
        self._by_error: dict[str, Traceback] = {}
        self._heard_at: dict[str, int] = {}

    @property
    def is_midway(self) -> bool:
        return bool(self._open or self._headings)

    def read(self, number: int, text: str) -> None:
        if number % 100 == 0:
            self._give_up(number)
        bare = _TIME.sub("", text)
        if start := _START.search(bare):
            rank = _RANK.search(bare)
            heading = Traceback(number, rank[1].strip() if rank else "", "hit an exception" in bare)
            self._headings = [*self._headings[-_MOST_WRITERS:], (bare[: start.start()].strip(), heading)]
        elif frame := _FRAME.match(bare):
            frames = self._traceback_of(writer := frame[1].strip(), number).frames
            self._heard_at[writer] = number
            frames[:] = [*frames[-_MOST_FRAMES:], Frame(frame[2], int(frame[3]), frame[4] or "")]
        elif goes_on := _GOES_ON.search(bare):
            if earlier := self._ended.pop(writer := bare[: goes_on.start()].strip(), None):
                self._chained[writer] = earlier
        elif self._open:
            self._end(bare, text)

    def _give_up(self, number: int) -> None:
        """A writer that is killed never ends its traceback."""
        since = number - _PATIENCE * (len(self._open) + len(self._headings))
        self._headings = [each for each in self._headings if each[1].line > since]
        self._heard_at = {writer: at for writer, at in self._heard_at.items() if at > since}
        self._open = {writer: each for writer, each in self._open.items() if writer in self._heard_at}

    def _traceback_of(self, writer: str, number: int) -> Traceback:
        # A heading has the writer's prefix, and then perhaps the logger's.
        own = [
            each for each in self._headings if each[0] == writer or each[0].startswith(f"{writer} ".lstrip())
        ]
        if own or writer not in self._open:
            self._headings = [each for each in self._headings if each not in own]
            traceback = own[-1][1] if own else Traceback(number, has_heading=False)
            if earlier := self._chained.pop(writer, None):
                traceback.during, traceback.rank, traceback.is_fatal = earlier, earlier.rank, earlier.is_fatal
                self.found = [each for each in self.found if each is not earlier]
            self._open[writer] = traceback
            self.found.append(traceback)
            for table in (self._open, self._ended, self._chained, self._by_error, self._heard_at):
                while len(table) > _MOST_WRITERS:
                    del table[next(iter(table))]
        return self._open[writer]

    def _end(self, bare: str, text: str) -> None:
        writer = max((each for each in self._open if bare.lstrip().startswith(each)), key=len, default=None)
        if writer is None:
            return
        traceback, rest = self._open[writer], bare.lstrip().removeprefix(writer).strip()
        if traceback.error:
            traceback.error += f" {rest}"
        elif name := _EXCEPTION.match(rest):
            # From the line as it was written, as a message may hold a time too.
            traceback.error = text[text.find(name[1]) :].strip()
        # A message that ends in a colon goes on in the next line.
        if traceback.error and not (traceback.error.endswith(":") and traceback.error.count(":") == 2):
            self._ended[writer] = self._open.pop(writer)
            # Writers with no prefix can tear a chain apart. An error that quotes its cause still names it.
            quoted = (
                each for error, each in self._by_error.items() if traceback.error.endswith(f": {error}")
            )
            traceback.during = traceback.during or next(quoted, None)
            self._by_error.setdefault(traceback.error, traceback)
