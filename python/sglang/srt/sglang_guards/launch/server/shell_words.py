"""Splits text into words as a shell would, after undoing what web pages and editors do to a command."""

import os
import re

from ...common.errors import BadInput

_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
# shlex knows no continued lines, takes a # inside a word for a comment, and cannot say what was quoted.
_PIECE = re.compile(
    r"""
    (?P<blank> \\[^\S\n]*(?:\n(?:>(?=\s+--))?|\Z) | \\(?=\s+(?:--|\#)) | \s
        | (?<!\S)(?:\#[^\n]*|`\#[^`]*`|```\w*) )
    | (?P<placeholder> <\w[^<>\n]*> | \$\([^()]*\) | `[^`]*` )
    | (?P<operator> (?:(?<!\S)\d|&)?>>?(?:&\d?)? | && | \|[|&]? | [&;<] )
    | '(?P<single>[^']*)' | \u2018(?P<curly>[^\u2019]*)\u2019
    | ["\u201c](?P<double>(?<=")(?:\\.|[^"\\])*(?=")|(?<!")[^\u201d]*)["\u201d]
    | \\(?P<escaped>.)
    | (?P<variable> \$\w+ | \$\{[^{}]*\} )
    | (?P<unclosed> ['"] )
    | (?P<plain> . )
    """,
    re.VERBOSE | re.DOTALL,
)
_IN_DOUBLE_QUOTES = re.compile(r'\\\r?\n|\\(["\\$`])|(\$\w+|\$\{[^{}]*\})')


class Operator(str):
    """Such as `&&` or `2>&1`, where it was not quoted."""


def split(text: str) -> list[str]:
    """A variable that is set neither in the text nor in the environment stays as it is written."""
    words: list[str] = []
    word: str | None = None
    for piece in _PIECE.finditer(f"{text}\n"):
        kind = piece.lastgroup or ""
        if kind == "unclosed":
            line = text.count("\n", 0, piece.start()) + 1
            raise BadInput(f"the serve command has a {piece[0]} on line {line} that is never closed")
        if kind in ("blank", "operator"):
            words += [] if word is None else [word]
            words += [Operator(piece[0])] if kind == "operator" else []
            word = None
        else:
            word = (word or "") + _text(kind, piece[kind], words)
    return words


def _text(kind: str, content: str, earlier: list[str]) -> str:
    if kind == "double":
        return _IN_DOUBLE_QUOTES.sub(lambda at: _value(at[2], earlier) if at[2] else at[1] or "", content)
    if kind == "curly":
        return content.translate(_PLAIN_QUOTES)
    return _value(content, earlier) if kind == "variable" else content


def _value(variable: str, earlier: list[str]) -> str:
    name, has_default, default = variable.removeprefix("$").strip("{}").partition(":-")
    assigned = (word.partition("=")[2] for word in reversed(earlier) if word.startswith(f"{name}="))
    value = next(assigned, os.environ.get(name))
    return (value or default) if has_default else variable if value is None else value
