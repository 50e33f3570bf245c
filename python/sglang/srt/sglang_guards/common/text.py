"""Makes text from a server, a config or a command safe to show, in a terminal or in Markdown."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import quote, unquote

MASK = "***"
# A shorter secret may well be part of an ordinary word.
_UNMISTAKABLE_LENGTH = 8
# Colours and cursor moves; window titles and links.
_ESCAPE_SEQUENCE = re.compile(r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")
# Control codes, invisible formatting such as bidi overrides, lone surrogates, and the two that XML forbids.
_UNPRINTABLE = ("Cc", "Cf", "Cs")
_NOT_CHARACTERS = "\ufffe\uffff"
# GitHub makes links, mentions and emoji of these after it has taken the backslashes out. It spares only code.
_LIVE = re.compile(r"@|://|www\.|#\d|\bgh-\d|:[\w+-]+:|\b[0-9a-f]{7,40}\b", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#!]")
# What would start a list, a rule or the underline of a heading.
_LINE_START = re.compile(r"^(\d+(?=[.)]( |$))|(?=[-+=:]))")


def printable(text: str) -> str:
    """One line: escape sequences are left out, white space becomes spaces, other codes are spelled out."""
    return "".join(map(_shown, _ESCAPE_SEQUENCE.sub("", text)))


def _shown(character: str) -> str:
    if character.isspace():
        return " "
    if unicodedata.category(character) in _UNPRINTABLE or character in _NOT_CHARACTERS:
        return character.encode("unicode_escape").decode()
    return character


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Also as Python, JSON or a URL would spell them."""
    forms = {
        form
        for secret in filter(None, map(str.strip, secrets))
        for form in (
            secret,
            repr(secret)[1:-1],
            json.dumps(secret)[1:-1],
            quote(secret, safe="", errors="replace"),
            unquote(secret),
        )
    }
    for form in sorted(forms, key=len, reverse=True):
        edges = "{}" if len(form) >= _UNMISTAKABLE_LENGTH else "(?<![a-zA-Z0-9]){}(?![a-zA-Z0-9])"
        text = re.sub(edges.format(re.escape(form)), MASK, text)
    return text


def markdown_text(text: str) -> str:
    """Reads as `text` in a paragraph, a heading or a table's cell, with no link, mention or HTML."""
    words = [
        markdown_code(word) if _LIVE.search(word) else _MARKUP.sub(r"\\\g<0>", word)
        for word in printable(text).split()
    ]
    return _LINE_START.sub(r"\1\\", " ".join(words))


def markdown_code(text: str) -> str:
    """`text` as inline code. Its bars stand between spans, the one place where any context unescapes them."""
    return "\\|".join(map(_code_span, printable(text).split("|")))


def _code_span(text: str) -> str:
    if not text.strip():
        return text
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    margin = " " if text[0] in "` " or text[-1] in "` " else ""
    return f"{fence}{margin}{text}{margin}{fence}"
