"""A command line as the user typed or pasted it."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ...common.errors import BadInput

_LAUNCHER = re.compile(r"(\S*/)?(sglang serve|python[\d.]*( -\w+)* -m sglang\.launch_server|serve)( |$)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
# shlex knows no continued lines, and takes a # inside a word for a comment.
_BLANK_OR_QUOTED = re.compile(r"""\\[ \t]*\r?\n|(?<!\S)#[^\n]*|('[^']*'|"(?:\\.|[^"\\])*"|\\.)""", re.DOTALL)


class Parts(NamedTuple):
    settings: dict[str, str]
    launcher: list[str]
    arguments: list[str]


def split(words: Sequence[str]) -> list[str]:
    """Splits a command that came in one pair of quotes, by the shell's rules."""
    if len(words) != 1 or os.path.exists(words[0]):
        return list(words)
    if not (_LAUNCHER.search(words[0]) or _ASSIGNMENT.match(words[0]) or re.search(r"(^|\s)--", words[0])):
        return list(words)
    try:
        return shlex.split(_BLANK_OR_QUOTED.sub(lambda found: found[1] or " ", words[0]))
    except ValueError as error:
        raise BadInput(f"cannot make sense of the serve command: {error}") from error


def parts(command: Sequence[str]) -> Parts:
    words, settings = split(command), {}
    while words and (words[0] in ("env", "export", "&&") or _ASSIGNMENT.fullmatch(words[0])):
        if assignment := _ASSIGNMENT.fullmatch(words.pop(0)):
            settings[assignment[1]] = assignment[2]
    length = next((n for n in range(len(words), 0, -1) if _LAUNCHER.fullmatch(" ".join(words[:n]))), 0)
    return Parts(settings, words[:length] if length > 1 else ["sglang", "serve"], words[length:])
