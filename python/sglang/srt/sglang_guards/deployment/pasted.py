"""Undoes what web pages and Windows do to shell text. Bash would stumble on each, so each is a correction."""

import re
from collections.abc import Sequence

_DASH = "[-\u2010-\u2015\u2212]"
_SPACE = "[\u00a0\u2000-\u200a\u202f\u3000]"
_INVISIBLE = "[\u200b\u2060\ufeff]"
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_CORRECTIONS = {
    "line_end": "Windows line ends become plain ones",
    "invisible": "a byte order mark or a zero-width space is left out",
    "space": "no-break spaces become plain ones",
    "quotes": "curly quotes become plain ones",
    "dashes": "long dashes become hyphens",
    "page": "a prompt or a code fence is left out",
    "continued": "what follows a backslash on its line is left out",
    "joined": "a backslash in the middle of a line is left out",
    "placeholder": "a <placeholder> is quoted, as bash would take it for a file to read",
}
# Here-documents, comments, quoted text and escaped characters are matched so that they stay as they are.
_PIECE = re.compile(
    rf"""
      (?P<page> ^[ \t]*```\w*[ \t]*$ | ^[$%][ ](?=\S) | (?<=\\\n)>(?=\s+--) )
    | (?P<continued> \\(?:[ \t]|{_SPACE})+(?:\#[^\n]*)?(?=\n) )
    | (?P<joined> (?<=\s)\\(?=[ \t]+--) | (?<!\\)\\[ \t]*\Z )
    | (?<!<)<<-?[ ]*['"]?(?P<end>\w+).*?^[ \t]*(?P=end)$
    | `\#[^`]*` | (?<![^\s;])\#[^\n]* | '[^']*' | "(?:\\.|[^"\\])*" | \\.
    | (?P<quotes> \u2018[^\u2019\n]*\u2019 | \u201c[^\u201d\n]*\u201d )
    | (?P<space> {_SPACE} )
    | (?P<dashes> (?<!\S)(?=[-a-z\d]*(?!-){_DASH}){_DASH}+[a-z](?:[a-z\d]|{_DASH})* )
    | (?P<placeholder> (?<=[\s=:/])<[A-Za-z](?:[\w .-]*\w)?> )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_AROUND_A_WORD = {
    "line_end": r"\r\Z",
    "invisible": _INVISIBLE,
    "joined": r"^[ \t]+(?=--|\Z)",
    "quotes": "^[\u2018\u201c](?=.*[\u2019\u201d]$)|[\u2019\u201d]$",
}


def clean_text(text: str) -> tuple[str, list[str]]:
    """Returns the corrections too. Lines keep their numbers."""
    kinds = []
    for kind, pattern, plain in (("line_end", r"\r\n?", "\n"), ("invisible", _INVISIBLE, "")):
        text, count = re.subn(pattern, plain, text)
        kinds += [kind] * bool(count)

    def mend(piece: re.Match[str]) -> str:
        if piece.lastgroup is None or piece.lastgroup == "end":
            return piece[0]
        kinds.append(piece.lastgroup)
        return _mended(piece.lastgroup, piece[0])

    return _PIECE.sub(mend, text), [_CORRECTIONS[kind] for kind in dict.fromkeys(kinds)]


def _mended(kind: str, text: str) -> str:
    match kind:
        case "quotes":
            return text.translate(_PLAIN_QUOTES)
        case "dashes":
            name = re.sub(_DASH, "-", text).lstrip("-")
            return f"-{name}" if len(name) == 1 else f"--{name}"
        case "placeholder":
            return f"'{text}'"
    return {"continued": "\\", "space": " "}.get(kind, "")


def clean_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Of a command that the user's shell has split: at no wide space, and with curly quotes left in."""
    cleaned, kinds = [], []
    for word in words:
        was_empty = not word
        for kind, pattern in _AROUND_A_WORD.items():
            word, count = re.subn(pattern, "", word)
            kinds += [kind] * bool(count)
        pieces = [word] if "{" in word else re.split(_SPACE, word)
        kinds += ["space"] * (len(pieces) > 1)
        for piece in pieces if was_empty else filter(None, pieces):
            flag = _PIECE.match(piece)
            if flag and flag.lastgroup == "dashes":
                kinds.append("dashes")
                piece = _mended("dashes", flag[0]) + piece[flag.end() :]
            cleaned.append(piece)
    return cleaned, [_CORRECTIONS[kind] for kind in dict.fromkeys(kinds)]
