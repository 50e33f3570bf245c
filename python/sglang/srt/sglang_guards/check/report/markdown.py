"""A report as Markdown, to paste into an upstream issue."""

import re
from dataclasses import replace
from functools import partial

from ...common import shell_lines, terminal
from ...common.blocks import Block, Code, Command, Heading, Item, Paragraph, Rows, Table
from ...common.text import markdown_code, markdown_text, printable
from . import sections, several
from .earlier import MARKDOWN_END
from .record import Report

# Of two parts or more, and neither in a URL nor one of the server's routes.
_ABSOLUTE_PATH = re.compile(
    r"(?:(?<=file://)|(?<![\w./:~*-]))/(?!v1/)(?:[^\s/'\"`,:;()]+/)+([^\s/'\"`,:;()]*)"
)


def to_markdown(*reports: Report) -> str:
    public = [
        replace(each, logs=None).with_text(partial(_without_paths, typed=each.command or ""))
        for each in reports
    ]
    parts = _under_title(several.summary(public)) if public[1:] else []
    for number, report in enumerate(public, 1):
        title, *blocks = sections.page(report, verbose=True)
        which = [Paragraph(several.title(report, number, len(public)))] if public[1:] else []
        parts += _under_title([title, *which, *blocks])
    return "\n\n".join([*parts, MARKDOWN_END]) + "\n"


def _under_title(blocks: list[Block]) -> list[str]:
    return [_markdown(blocks[0]).removeprefix("#"), *map(_markdown, blocks[1:])]


def _without_paths(text: str, typed: str) -> str:
    """Of a path that the user did not type, only the last part means anything to others."""
    return _ABSOLUTE_PATH.sub(
        lambda path: path[0] if path[0].rstrip(".") in typed else f".../{path[1]}", text
    )


def _markdown(block: Block) -> str:
    match block:
        case Heading(text):
            return f"### {markdown_text(text)}"
        case Paragraph(text):
            return markdown_text(text)
        case Item(text):
            return f"- {markdown_text(text)}"
        case Rows(rows):
            # Two spaces end a line within an item.
            return "\n".join(
                f"- **{markdown_text(row.label)}:** " + "  \n  ".join(filter(None, map(_line, row.lines)))
                for row in rows
            )
        case Table(columns, labelled):
            head = [["", *map(markdown_text, columns)], ["---"] * (1 + len(columns))]
            body = [
                [label, *("; ".join(map(markdown_text, cell)) for cell in cells)] for label, cells in labelled
            ]
            return "\n".join(f"| {' | '.join(cells)} |" for cells in head + body)
        case Command(text):
            fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
            return "\n".join([f"{fence}sh", *shell_lines.wrap(printable(text), terminal.WIDTH), fence])


def _line(line: str | Code) -> str:
    return markdown_code(line.text.strip()) if isinstance(line, Code) else markdown_text(line)
