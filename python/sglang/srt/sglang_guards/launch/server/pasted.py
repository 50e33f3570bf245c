"""Finds the settings, the launcher and the server's arguments in a command as it was typed or pasted."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from ...common.errors import BadInput
from . import shell_words
from .shell_words import Operator

_LAUNCHER = re.compile(r"(\S*/)?(sglang\s+serve|python[\d.]*( -\w+)* -m\s+sglang\.launch_server|serve)")
_NAMES_LAUNCHER = re.compile(r"(?<![^\s/])(sglang\s+serve|sglang\.launch_server)(?!\S)")
_LONGEST_LAUNCHER = 8
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_DASH = "[-\u2010-\u2015\u2212]"
_HOLDS_FLAG = re.compile(rf"(^|\s){_DASH}+[a-z]")
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_WIDE_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
_PROMPTS = ("$", "%")
_MOST_CHARACTERS = 100_000


class Parts(NamedTuple):
    settings: dict[str, str]
    unset: list[str]  # By `env -u`.
    launcher: list[str]
    arguments: list[str]


def split(given: Sequence[str]) -> list[str]:
    """The command's words, whether the user's shell has split it or it came in one pair of quotes."""
    if sum(map(len, given)) > _MOST_CHARACTERS:
        raise BadInput(f"the serve command is longer than {_MOST_CHARACTERS} characters")
    words: list[str] = []
    for place, word in enumerate(_INVISIBLE.sub("", word) for word in given):
        if os.path.exists(word):
            words.append(word)
        elif place == 0 and _is_quoted_command(word, alone=len(given) == 1):
            words += shell_words.split(word)
        else:
            words += _tidied(word)
    return [word if isinstance(word, Operator) else _with_plain_dashes(word) for word in words]


def parts(given: Sequence[str]) -> Parts:
    words = _without_output(split(given))
    if given and not words:
        raise BadInput("the serve command is empty, or all of it is a comment")
    settings, unset = _take_settings(words)
    lengths = range(min(len(words), _LONGEST_LAUNCHER), 0, -1)
    length = next((n for n in lengths if _LAUNCHER.fullmatch(" ".join(words[:n]))), 0)
    if not length:
        _refuse_other_program(words, settings)
    for place, word in enumerate(words):
        if isinstance(word, Operator):
            rest = " ".join(words[place : place + 2])
            raise BadInput(f"cannot make sense of {rest!r}: give the serve command alone")
    return Parts(settings, unset, words[:length] if length > 1 else ["sglang", "serve"], words[length:])


def _is_quoted_command(word: str, alone: bool) -> bool:
    if _NAMES_LAUNCHER.search(word):
        return True
    return alone and bool(_ASSIGNMENT.match(word) or _HOLDS_FLAG.search(word) or word.startswith("serve "))


def _tidied(word: str) -> list[str]:
    """A shell splits at no wide space, knows no curly quote, and keeps a continued line's CR."""
    if re.fullmatch(r"&&?|[;|>]|2>&1", word):
        return [Operator(word)]
    if word.isspace() or word.strip() == "\\":
        return []
    word = re.sub(r"^\s+(?=--)|\r$", "", word)
    pieces = filter(None, _WIDE_SPACE.split(word)) if word and "{" not in word else [word]
    return [re.sub("^[\u2018\u201c](.*)[\u2019\u201d]$", r"\1", piece) for piece in pieces]


def _with_plain_dashes(word: str) -> str:
    flag = re.match(rf"({_DASH}+)([a-z](?:[a-z\d]|{_DASH})*)(?==|$)", word)
    if not flag or flag[0].isascii():
        return word
    return ("-" if len(flag[2]) == 1 else "--") + re.sub(_DASH, "-", flag[2]) + word[flag.end() :]


def _without_output(words: list[str]) -> list[str]:
    """Leaves out what only says where the output goes: redirections, a last `| tee FILE` and a last `&`."""
    kept: list[str] = []
    while words:
        word, *words = words
        if not isinstance(word, Operator):
            kept.append(word)
        elif re.search(r">&\d", word):
            continue
        elif (">" in word or word == "<") and words and not words[0].startswith("-"):
            del words[0]
        elif word in ("|", "|&") and words[:1] == ["tee"]:
            del words[: 3 if words[1:2] in (["-a"], ["--append"]) else 2]
        elif words or word not in ("&", ";"):
            kept.append(word)
    return kept


def _take_settings(words: list[str]) -> tuple[dict[str, str], list[str]]:
    settings, unset = {}, []
    while words:
        if assignment := _ASSIGNMENT.fullmatch(words[0]):
            settings[assignment[1]] = assignment[2]
        elif words[0] in ("-u", "unset") and words[1:]:
            unset.append(words.pop(1))
        elif words[0] not in ("env", "export", "&&", ";", *_PROMPTS):
            break
        del words[0]
    for name, value in settings.items():
        if name.startswith("SGL") and (variable := re.search(r"\$[{(]?\w+[})]?", value)):
            raise BadInput(f"{name} is given as {variable[0]}, which is not set: write its value")
    return settings, unset


def _refuse_other_program(words: list[str], settings: dict[str, str]) -> None:
    starts_with_two_words = words[1:] and not any(word.startswith("--") for word in words[:2])
    if starts_with_two_words or _NAMES_LAUNCHER.search(" ".join(words)):
        raise BadInput(f"cannot make sense of {' '.join(words[:2])!r}: start at `sglang serve`")
    for name, value in settings.items():
        if flag := re.search(r"\s(--[\w-]+)", value):
            raise BadInput(f"{flag[1]} is inside the value of {name}: quote all of the command or none of it")
