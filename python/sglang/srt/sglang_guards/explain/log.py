"""Reads a server's log of any size for its first real error, and for what it says of the server."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from ..common.errors import BadInput
from .tracebacks import Reader, Traceback

_CHUNK, _LONGEST_LINE = 1 << 20, 1 << 16
_MOST_KEPT = 200
# Lines that are read after the first fatal error, in which it may turn out to be part of a larger one.
_AFTERWARDS = 400
_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# What the other processes say once one has died, or has stopped answering.
_ECHO = re.compile(
    r"(closed|reset) by (remote )?peer|remote process exited|ncclRemoteError|Broken pipe|Connection refused"
    r"|scheduler (is dead|died)|^(CancelledError|EOFError|KeyboardInterrupt|SystemExit|RemoteDisconnected)\b"
    r"|^(ConnectionError|ProtocolError|MaxRetryError|NewConnectionError)\b|DeepEP error: .*timeout"
)
# Deaths that leave no Python error.
_LAST_WORDS = (b"Fatal Python error: ", b"what():  ", b"atchdog timeout", b"OOMKilled", b"with exit code -")
_IN_A_TRACEBACK = (b", line ", b"xception", b"Traceback")
_RELEASE = r"v?(\d+\.\d+\.\d+(?:\.post\d+|rc\d+)?)"
# By a word that is quick to search for, each fact's pattern.
_FACTS = {
    b"sglang-guards: SGLang ": ("release", f"sglang-guards: SGLang {_RELEASE}"),
    b"lmsysorg/sglang:": ("release", f"lmsysorg/sglang:{_RELEASE}"),
    b"sglang: ": ("release", f"\\bsglang: {_RELEASE}"),
    b"sglang==": ("release", f"\\bsglang=={_RELEASE}"),
    b": applied ": ("patches", "sglang-guards: SGLang .*?: applied ([^;]*)"),
    b"sglang.launch_server ": ("command", r"-m sglang\.launch_server (.*--.*)"),
    b"sglang serve ": ("command", r"\bsglang serve (.*--.*)"),
    b"server_args=": ("arguments", r"server_args=((?:ServerArgs\(|\{).*)"),
}


@dataclass
class Log:
    facts: dict[str, str]
    error: Traceback | None


def read(stream: IO[bytes]) -> Log:
    reader, facts, last_words, lines_before = Reader(), dict[str, str](), None, 0
    settled_at: int | None = None
    for chunk in _chunks(stream):
        _note_facts(chunk, facts)
        last_words = last_words or _last_words(chunk, lines_before)
        is_settled = settled_at is not None and lines_before > settled_at
        if not is_settled:
            _read_tracebacks(chunk, lines_before, reader)
            reader.found = _likeliest(reader.found)
            if settled_at is None and any(_rank(each) == 0 for each in reader.found):
                settled_at = lines_before + chunk.count(b"\n") + _AFTERWARDS
        lines_before += chunk.count(b"\n")
    error = next(iter(_likeliest(reader.found)), None)
    if error and not error.error:
        # Ranks fail alike, so in a log that is cut at both ends, the end of another's tells the error.
        ends = (each for each in reader.found if each.error and not (each.has_heading or is_echo(each)))
        error = next(ends, error)
    # A server outlives most errors that are not called fatal, so a later death is the better account.
    return Log(facts, last_words if last_words and (not error or _rank(error) > 1) else error)


def _read_tracebacks(chunk: bytes, lines_before: int, reader: Reader) -> None:
    """Most of a log lies between tracebacks, and is passed over without being split into lines."""
    start, number, ahead = 0, lines_before, dict.fromkeys(_IN_A_TRACEBACK, -1)
    while start < len(chunk):
        if not reader.is_midway:
            ahead = {word: at if at >= start else _find(word, chunk, start) for word, at in ahead.items()}
            if (place := min(ahead.values())) == len(chunk):
                return
            passed, start = start, max(start, chunk.rfind(b"\n", start, place) + 1)
            number += chunk.count(b"\n", passed, start)
        end, number = chunk.index(b"\n", start), number + 1
        reader.read(number, _text(chunk[start:end]))
        start = end + 1


def _find(word: bytes, chunk: bytes, start: int) -> int:
    place = chunk.find(word, start)
    return len(chunk) if place < 0 else place


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Of whole lines, except where a line is too long to be anything but noise."""
    is_first = True
    while chunk := stream.read(_CHUNK):
        if is_first and chunk.startswith((b"\xff\xfe", b"\xfe\xff", b"\x1f\x8b", b"PK\x03\x04")):
            raise BadInput("the log is compressed or in UTF-16: give it as plain UTF-8 text")
        is_first = False
        yield (chunk + stream.readline(_LONGEST_LINE)).removesuffix(b"\n") + b"\n"


def _text(line: bytes) -> str:
    text = line[:_LONGEST_LINE].decode("utf-8-sig", "replace").rstrip()
    if text.startswith('{"log":'):  # Docker's own files.
        try:
            text = str(json.loads(text)["log"]).rstrip()
        except ValueError:
            return ""
    # A progress bar redraws its line, and a web page has spaces that do not break.
    return _COLOURS.sub("", text).rpartition("\r")[2].replace("\xa0", " ")


def _lines_with(word: bytes, chunk: bytes) -> Iterator[tuple[int, str]]:
    """Each with the place at which it starts."""
    place = chunk.find(word)
    for _ in range(_MOST_KEPT):
        if place < 0:
            return
        start, end = chunk.rfind(b"\n", 0, place) + 1, chunk.find(b"\n", place)
        yield start, _text(chunk[start:end])
        place = chunk.find(word, end)


def _note_facts(chunk: bytes, facts: dict[str, str]) -> None:
    for word, (name, pattern) in _FACTS.items():
        for _, line in _lines_with(word, chunk) if name not in facts else ():
            if found := re.search(pattern, line):
                facts.setdefault(name, found[1])


def _last_words(chunk: bytes, lines_before: int) -> Traceback | None:
    said = (each for word in _LAST_WORDS for each in _lines_with(word, chunk))
    if not (first := min((each for each in said if not _ECHO.search(each[1])), default=None)):
        return None
    return Traceback(lines_before + chunk.count(b"\n", 0, first[0]) + 1, error=first[1].strip())


def is_echo(traceback: Traceback) -> bool:
    return all(_ECHO.search(link.error) for link in traceback.chain)


def _rank(traceback: Traceback) -> int:
    """The lower, the likelier to be the cause."""
    if is_echo(traceback):
        return 4
    return (0 if traceback.is_fatal else 2) + (not traceback.error)


def _likeliest(found: list[Traceback]) -> list[Traceback]:
    """The first fatal error, or else the last one that a server may have outlived."""

    def order(each: Traceback) -> tuple[int, int]:
        return _rank(each), each.line if each.is_fatal else -each.line

    return sorted(found, key=order)[:_MOST_KEPT]
