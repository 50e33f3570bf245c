"""Breaks a long command into lines that a shell reads as the same command."""

import re
from collections.abc import Iterator

from rich.cells import cell_len

_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
_GOES_ON = " \\"
_INDENT = "  "


def wrap(command: str, width: int, indent: str = "") -> list[str]:
    """`command` is quoted as `shlex` does it."""
    room = width - len(_GOES_ON)
    lines: list[str] = []
    for phrase in _phrases(command):
        if lines and cell_len(f"{lines[-1]} {phrase}") <= room:
            lines[-1] += f" {phrase}"
        else:
            if lines:
                lines[-1] += _GOES_ON
            lines += _cut(indent + _INDENT * bool(lines) + phrase, room)
    return lines


def _phrases(command: str) -> list[str]:
    """The words, each flag together with its first value."""
    phrases: list[str] = []
    for word in _WORD.findall(command):
        if phrases and re.fullmatch(r"--[\w-]+", phrases[-1]) and not word.startswith("-"):
            phrases[-1] += f" {word}"
        else:
            phrases.append(word)
    return phrases


def _cut(phrase: str, room: int) -> Iterator[str]:
    """Inside a word the next line can have no indent, and inside single quotes a backslash is only text."""
    line, quote = "", ""
    for character in phrase:
        if cell_len(line + character) > room:
            yield f"{line}{quote}\\"
            line = quote
        line += character
        if character in "'\"" and quote in ("", character):
            quote = "" if quote else character
    yield line
