"""Lays blocks out within 100 columns: in colour for a terminal, and as plain lines for anything else."""

import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from . import shell_lines
from .blocks import Block, Code, Command, Heading, Item, Paragraph, Rows, Table
from .text import printable

WIDTH = 100
_NARROWEST = 40
_WIDEST_LABEL = 24
_INDENT = 2
_COLOURS = {"plain": "none", "good": "green", "warning": "yellow", "bad": "red"}


def width_of(stream: TextIO) -> int:
    return max(_NARROWEST, min(WIDTH, shutil.get_terminal_size().columns)) if stream.isatty() else WIDTH


def fit_for(stream: TextIO, text: str) -> str:
    """Spells out what the stream cannot encode, so that it is measured as it will be printed."""
    encoding = stream.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def show(blocks: Sequence[Block]) -> None:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    print(_lay_out(blocks, width_of(sys.stdout), coloured, lambda text: fit_for(sys.stdout, text)))


def plain(blocks: Sequence[Block]) -> str:
    return _lay_out(blocks, WIDTH, False, printable)


def _lay_out(blocks: Sequence[Block], width: int, coloured: bool, clean: Callable[[str], str]) -> str:
    page = io.StringIO()
    console = Console(file=page, width=width, height=1, color_system="standard" if coloured else None)
    for block in blocks:
        for part in _parts(block, width, clean):
            console.print(part)
    return "\n".join(map(str.rstrip, page.getvalue().strip("\n").split("\n")))


def _parts(block: Block, width: int, clean: Callable[[str], str]) -> Iterator[RenderableType]:
    """All text goes in as `Text`, which Rich does not search for markup."""
    match block:
        case Heading(text, tone):
            yield Text()
            yield Text.assemble((clean(text), f"bold {_COLOURS[tone]}".removesuffix(" none")))
        case Paragraph(text):
            yield _indented(Text(clean(text)))
        case Item(text):
            yield _columns([(Text("-"), Text(clean(text).strip()))], gap=1)
        case Rows(rows):
            cells = [
                (
                    Text.assemble((clean(row.label), _COLOURS[row.tone])),
                    Text("\n").join(
                        Text(clean(line.text), "cyan") if isinstance(line, Code) else Text(clean(line))
                        for line in row.lines
                    ),
                )
                for row in rows
            ]
            yield _columns(cells, gap=2)
        case Table(columns, lines_by_label):
            grid = Grid.grid(padding=(0, 2))
            for _ in ("", *columns):
                grid.add_column(overflow="fold")
            grid.add_row(Text(), *(Text(clean(name), "bold") for name in columns))
            for label, each in lines_by_label:
                grid.add_row(Text(clean(label)), *(Text("\n".join(map(clean, lines))) for lines in each))
            yield _indented(grid)
        case Command(text):
            for line in shell_lines.wrap(clean(text), width, " " * 2 * _INDENT):
                yield Text(line, "cyan")


def _columns(cells: list[tuple[Text, Text]], gap: int) -> RenderableType:
    table = Grid.grid()
    table.add_column(
        width=min(_WIDEST_LABEL, max((label.cell_len for label, _ in cells), default=0)), overflow="fold"
    )
    table.add_column(width=gap)
    table.add_column(overflow="fold")
    for label, text in cells:
        table.add_row(label, Text(), text)
    return _indented(table)


def _indented(content: RenderableType) -> RenderableType:
    return Padding(content, (0, 0, 0, _INDENT), expand=False)
