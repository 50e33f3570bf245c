"""Finds the keys and passwords in a command and its environment, and shows a command without them."""

import contextlib
import difflib
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from ...common.errors import BadInput
from ...common.text import MASK
from . import config_file, pasted

_SECRET_NAME = re.compile(
    r"secret|passw|credential|(^|[-_]|api)(keys?([-_]\w)?|auth|authorization|(?<!per.)(?<!first.)token)$",
    re.IGNORECASE,
)
_KEY_FLAGS = ("apikey", "adminapikey")
_JSON_FIELD = re.compile(r'("([^"]*)"\s*:\s*)("(?:\\.|[^"\\])*"|\[[^]]*\]|\d+)')
_YAML_FIELD = re.compile(r"""([\w-]+)["']?[ \t]*[:=]\s*("[^"\n]*"|'[^'\n]*'|\S+)""")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)")
# Masking such a value wherever it occurs would garble a report and hide nothing.
_TOO_COMMON = re.compile(r".{0,3}|true|false|none|null", re.IGNORECASE)


def secrets_in(words: Sequence[str], environment: Mapping[str, str]) -> set[str]:
    """The values that no output may hold. The command may be as it was pasted, and need not be valid."""
    named = list(environment.items())
    try:
        words = pasted.split(words)
    except BadInput:  # The refusal may quote it.
        words = [part.strip("'\"\\") for word in words for part in word.split()]
    for name, value in _named_values(words):
        named += [(name, value), *(_fields_of(value) if name.startswith("--conf") else ())]
    found = {secret for name, value in named for secret in _secret_parts(name, value)}
    return {secret for secret in found if not _TOO_COMMON.fullmatch(secret)}


def show_settings(settings: Mapping[str, str]) -> list[str]:
    return [f"{name}={shlex.quote(_masked(name, value))}" for name, value in settings.items()]


def show_option(name: str, words: Sequence[str]) -> str:
    """The words may have the flag cut short, or none at all, so it takes the full name to spot a secret."""
    shown = []
    for word in words:
        flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        shown.append(flag + equals + (value and _masked(name, value)))
    return shlex.join(shown)


def is_key_flag(name: str) -> bool:
    """Whether it is --api-key or --admin-api-key, even if cut short or mistyped."""
    letters = re.sub("[^a-z]", "", name.lower())
    cut_short = len(letters) > 1 and any(flag.startswith(letters) for flag in _KEY_FLAGS)
    return cut_short or bool(difflib.get_close_matches(letters, _KEY_FLAGS, 1, 0.8))


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) or is_key_flag(name)


def _named_values(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word, with the name that comes before it or before its `=`."""
    for before, word in itertools.pairwise(["", *(word for word in words if word != "=")]):
        if not word.startswith("--"):
            yield "" if re.search("[=/]", before.rstrip("=")) else before.rstrip("=:"), word
        if joined := re.fullmatch(r"(\W?[\w.-]+)[=:\s](.+)", word, re.DOTALL):
            yield joined[1], joined[2]


def _fields_of(path: str) -> list[tuple[str, str]]:
    """Of a --config file, which need not be valid either."""
    if not os.path.isfile(os.path.expanduser(path)):  # A pipe can be read only once.
        return []
    with (
        contextlib.suppress(OSError),
        open(os.path.expanduser(path), encoding="utf-8", errors="replace") as file,
    ):
        return [
            (name, value.strip("'\""))
            for name, value in _YAML_FIELD.findall(file.read(config_file.MOST_BYTES))
        ]
    return []


def _secret_parts(name: str, value: str) -> Iterator[str]:
    if _is_secret(name):
        yield value
    for _, field, content in _JSON_FIELD.findall(value):
        if _is_secret(field):
            yield from re.findall(r'"((?:\\.|[^"\\])*)"', content) or [content]
    for login in _LOGIN_IN_URL.findall(value):
        yield from (login, login.rpartition(":")[2])


def _masked(name: str, value: str) -> str:
    if _is_secret(name):
        return MASK
    value = _JSON_FIELD.sub(lambda at: f'{at[1]}"{MASK}"' if _is_secret(at[2]) else at[0], value)
    return _LOGIN_IN_URL.sub(MASK, value)
