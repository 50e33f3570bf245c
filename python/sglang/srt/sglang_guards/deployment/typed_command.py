"""Turns the words after `--` into a list of servers."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from ..common.errors import BadInput
from . import pasted
from .finishing import finished_servers, leading_settings, no_server
from .place import Place
from .programs import command, launchers
from .server import Server
from .shell import scripts
from .shell.run import Script

_MOST_CHARACTERS = 100_000
_TYPED = "the serve command"
_SETTINGS_FIRST = re.compile(r"""\s*(?:[A-Za-z_]\w*=(?:'[^']*'|"[^"]*"|[^\s'"])*(?:(?:\s|\\\n)+|\Z))*""")


def from_words(words: Sequence[str]) -> list[Server]:
    """A whole command or only its arguments, split by the user's shell or in one pair of quotes."""
    if sum(map(len, words)) > _MOST_CHARACTERS:
        raise BadInput(f"{_TYPED} is longer than {_MOST_CHARACTERS} characters")
    place, added = Place(_TYPED), list[str]()
    if words and _is_shell_text(words[0], alone=len(words) == 1):
        found, added = (
            scripts.servers(Script(_with_launcher(words[0])), place, command.servers),
            list(words[1:]),
        )
    else:
        found = _of_split_words(words, place)
    if not found:
        raise no_server(place)
    return finished_servers([replace(each, notes=[*each.notes, *place.remarks]) for each in found], added)


def _is_shell_text(word: str, alone: bool) -> bool:
    if os.path.exists(word):
        return False
    return (
        bool(re.search(r"\s", word.strip()))
        if alone
        else " " in word and bool(launchers.MENTION.search(word))
    )


def _with_launcher(text: str) -> str:
    """For text that holds only arguments, perhaps after settings."""
    cleaned = pasted.clean_text(text)[0]
    start = len(found[0]) if (found := _SETTINGS_FIRST.match(text)) else 0
    is_arguments = re.match(r"serve\s|(\S+\s+)?--|\Z", cleaned[start:])
    if launchers.MENTION.search(cleaned) or not is_arguments:
        return text
    return f"{text[:start]} sglang serve {text[start:].removeprefix('serve ')}"


def _of_split_words(given: Sequence[str], place: Place) -> list[Server]:
    words, corrections = pasted.clean_words(given)
    words = words[words[:1] in (["$"], ["%"]) : len(words) - (words[-1:] == ["&"])]
    settings, rest = leading_settings(words)
    place = replace(place.setting(settings), corrections=tuple(corrections))
    is_command = launchers.MENTION.search(" ".join(rest)) and not rest[0].startswith("--")
    if is_command or (
        rest[1:] and rest[0] != "serve" and not any(each.startswith("--") for each in rest[:2])
    ):
        return command.servers(rest, place)
    if rest[:1] == ["env"]:
        return _of_split_words(words[: len(settings)] + rest[1:], place)
    return [launchers.server(["sglang", "serve"], rest[rest[:1] == ["serve"] :], place)]
