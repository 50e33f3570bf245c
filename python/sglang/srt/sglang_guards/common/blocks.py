"""What a command has to say, before it is laid out for a terminal or as Markdown. No text in it is markup."""

from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "good", "warning", "bad"]


@dataclass
class Heading:
    text: str
    tone: Tone = "plain"


@dataclass
class Paragraph:
    text: str


@dataclass
class Item:
    """Of a list."""

    text: str


@dataclass
class Code:
    """A line of a row that is source, a place in it or a path."""

    text: str


@dataclass
class Row:
    label: str
    lines: list[str | Code]
    tone: Tone = "plain"


@dataclass
class Rows:
    rows: list[Row]


@dataclass
class Table:
    """Each row has its label, and then the lines of each column's cell."""

    columns: list[str]
    rows: list[tuple[str, list[list[str]]]]


@dataclass
class Command:
    """For a shell, quoted as `shlex` does it."""

    text: str


Block = Heading | Paragraph | Item | Rows | Table | Command
