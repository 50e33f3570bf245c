"""Shows a command and its settings without their secrets, and lists the values that no text may hold.

A setting's value is masked unless the setting is known to be public. A flag's is masked if SGLang or its name
says that it holds a key.
"""

import contextlib
import difflib
import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..common.errors import CommandError
from ..common.text import MASK
from . import public_settings
from .server import Server, by_flag, options, values_of

_SECRET_NAME = re.compile(
    r"secret|passw|credential|bearer|cookie|(^|[-_])(pass|pat|passphrase|signature|licen[sc]e)$|_pwd$"
    r"|(^|[-_]|api)(keys?([-_]\w)?|auth|authorization|(?<!per.)(?<!first.)token(.read|.write)?)$",
    re.IGNORECASE,
)
_KEY_FLAGS = ("apikey", "adminapikey")
# These go to a store or a loader, which may take a key under any name.
_FREE_FORM_FLAG = re.compile(r"--.*(extra|linker|watermark)[-_]conf.*|--.*headers")
_JSON_TEXT = r'"(?:\\.|[^"\\])*"'
_JSON_FIELD = re.compile(rf'"([^"]*)"\s*:\s*({_JSON_TEXT}|\[[^]]*\]|\d+)')
_YAML_FIELD = re.compile(r"""([\w-]+)["']?[ \t]*[:=][ \t]*("[^"\n]*"|'[^'\n]*'|\S+)""")
# In any text: a URL's login and the values of its query, and what follows an HTTP scheme of authentication.
_INLINE = re.compile(
    r"""(?<=://)([^/\s]+)(?=@)|[?&][\w.-]+=([^&\s"'#]+)|\b(?:Bearer|Basic)(?: |%20)([^\s"',]+)"""
)
# Masking such a value wherever it occurs would garble a report and hide nothing.
_TOO_COMMON = re.compile(r".{0,3}|true|false|none|null|\$[({]?\w.*", re.IGNORECASE)
# Nor is a word, a number or a path masked in free text just because a setting of unknown use holds it.
_MAY_BE_KEY = re.compile(r"(?![/.~])(?=.*\d)(?=.*[A-Za-z]).{6,}|(?![/.~]).{20,}", re.DOTALL)
_SHORTEST_INHERITED = 16
_ASSIGNMENT = re.compile(r"""(?<!\S)([A-Za-z_]\w*)=((?:'[^']*'|"[^"]*"|[^\s'"])*)""")


def show_setting(name: str, value: str, sglang_root: Path | None) -> str:
    is_public = public_settings.is_known(name, value, sglang_root) and not _is_secret(name)
    return _masked(name, value) if is_public or not value else MASK


def show_settings(settings: Mapping[str, str], sglang_root: Path | None) -> list[str]:
    return [f"{name}={shlex.quote(show_setting(name, each, sglang_root))}" for name, each in settings.items()]


def show_words(name: str, words: Sequence[str]) -> list[str]:
    """The words may have the flag cut short, or none at all, so it takes the full name to spot a secret."""
    parts = (word.partition("=") if word.startswith("--") else ("", "", word) for word in words)
    return [flag + equals + (value and _masked(name, value)) for flag, equals, value in parts]


def show_option(name: str, words: Sequence[str]) -> str:
    return shlex.join(show_words(name, words))


def show_stored_command(command: str, sglang_root: Path | None) -> str:
    """For the command in a report, which an earlier version may have written with less masked."""

    def shown(found: re.Match[str]) -> str:
        value = found[2].strip("'\"")
        return found[0] if show_setting(found[1], value, sglang_root) == value else f"{found[1]}='{MASK}'"

    return without_inline(_ASSIGNMENT.sub(shown, command))


def of_server(server: Server, sglang_root: Path | None) -> set[str]:
    words = [*server.args, *server.added]
    named = [(flag, value) for flag, group in by_flag(words) for value in values_of(flag, group)]
    with contextlib.suppress(CommandError):
        stored = server.files.text("".join(options(words).get("--config", ()))) or ""
        named += [(f"--{name}", value.strip("'\"")) for name, value in _YAML_FIELD.findall(stored)]
    found = {
        secret for name, value in [*named, *server.environment.items()] for secret in _parts(name, value)
    }
    for name, value in server.environment.items():
        # One that the command spells out, such as a model's name, is there to be read.
        if show_setting(name, value, sglang_root) == MASK and value not in " ".join(words):
            found |= set(filter(_MAY_BE_KEY.fullmatch, (value, *re.split(r"[\s,;=]+", value))))
    return {secret for secret in found if not _TOO_COMMON.fullmatch(secret)}


def of_inherited(environment: Mapping[str, str], servers: Sequence[Server]) -> set[str]:
    """These are never printed, but a server may repeat one in an error."""
    spelled = " ".join(
        word
        for each in servers
        for word in (each.source, *each.args, *each.added, *each.environment.values())
    )
    return {
        value
        for name, value in environment.items()
        if len(value) >= _SHORTEST_INHERITED
        and re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]+", value)
        and not public_settings.is_known(name, value, None)
        and value not in spelled
    }


def in_words(words: Sequence[str], environment: Mapping[str, str]) -> set[str]:
    """Of a command line that has not been read yet, and need not be valid."""
    lines = (line for word in words for line in word.split("\n") if not line.lstrip().startswith("#"))
    pieces = [piece.strip("'\"\\{},") for line in lines for piece in line.split()]
    named = [
        *environment.items(),
        *(("", word) for word in words),
        *_named_values(words),
        *_named_values(pieces),
    ]
    found = {secret for name, value in named for secret in _parts(name, value)}
    return {secret for secret in found if not _TOO_COMMON.fullmatch(secret)}


def is_key_flag(name: str) -> bool:
    """Whether it is --api-key or --admin-api-key, even if cut short or mistyped."""
    letters = re.sub("[^a-z]", "", name.lower())
    cut_short = len(letters) > 1 and any(flag.startswith(letters) for flag in _KEY_FLAGS)
    return cut_short or bool(difflib.get_close_matches(letters, _KEY_FLAGS, 1, 0.8))


def _is_secret(name: str) -> bool:
    is_switch = re.match(r"(--|SGLANG_)(enable|disable|use|log)[-_]", name, re.IGNORECASE)
    return not is_switch and (bool(_SECRET_NAME.search(name)) or is_key_flag(name))


def _named_values(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word, with the name that comes before it or before its `=`."""
    for before, word in itertools.pairwise(["", *(word for word in words if word != "=")]):
        if not word.startswith("--"):
            is_flag = "-" in before and not re.search("[=/]", before.rstrip("="))
            yield before.rstrip("=:") if is_flag else "", word
        if joined := re.fullmatch(r"(\W?[\w.-]+)[=:](\S+)", word):
            yield joined[1], joined[2]


def _secret_fields(name: str, value: str) -> Iterator[re.Match[str]]:
    for field in _JSON_FIELD.finditer(value):
        is_text = '"' in field[2] and not _TOO_COMMON.fullmatch(field[2].strip('"'))
        if _is_secret(field[1]) or (is_text and _FREE_FORM_FLAG.fullmatch(name)):
            yield field


def _parts(name: str, value: str) -> Iterator[str]:
    if _is_secret(name):
        yield value
    for field in _secret_fields(name, value):
        texts = [text[1:-1] for text in re.findall(_JSON_TEXT, field[2])] or [field[2]]
        yield from texts if _is_secret(field[1]) else filter(_MAY_BE_KEY.fullmatch, texts)
    for login, *others in _INLINE.findall(value):
        yield from (login, login.rpartition(":")[2], *others)


def _masked(name: str, value: str) -> str:
    if _is_secret(name):
        return MASK
    for field in reversed(list(_secret_fields(name, value))):
        value = f'{value[: field.start(2)]}"{MASK}"{value[field.end(2) :]}'
    return without_inline(value)


def without_inline(text: str) -> str:
    return _INLINE.sub(lambda found: found[0].removesuffix(found[found.lastindex or 0]) + MASK, text)
