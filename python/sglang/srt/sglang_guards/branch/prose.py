"""Wraps comments and docstrings to SGLang's line length, which its formatter leaves to the author."""

import ast
import io
import itertools
import re
import textwrap
import tokenize
from collections.abc import Set

_WIDTH = 88
_LIST_ITEM = re.compile(r"\s|[-*>] |\d+\. ")


def fill(text: str, width: int, first: str = "", rest: str = "") -> str:
    """Never splits a name or an address."""
    return textwrap.fill(
        text,
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def wrap_comments(text: str, keep: Set[str] = frozenset()) -> str:
    """Refills each run of whole-line comments that is too wide. Lines in `keep` are not ours to change."""
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    rows = {token.start[0] for token in tokens if token.type == tokenize.COMMENT}

    def lead(numbered: tuple[int, str]) -> str:
        row, line = numbered
        found = re.match(r" *# ", line) if row in rows and line not in keep else None
        return found[0] if found else ""

    result = []
    for start, run in itertools.groupby(enumerate(text.split("\n"), 1), lead):
        lines = [line for _, line in run]
        result += _refill(lines, start) if start else lines
    return "\n".join(result)


def wrap_docstrings(text: str) -> str:
    lines = text.split("\n")
    strings = [
        node
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    ]
    for node in sorted(strings, key=lambda node: -node.lineno):
        rows, indent = slice(node.lineno - 1, node.end_lineno), " " * node.col_offset
        if not lines[rows][0].startswith(f'{indent}"""') or max(map(len, lines[rows])) <= _WIDTH:
            continue
        *inner, last = lines[rows]
        inner += filter(str.strip, [last.removesuffix('"""')])
        paragraphs = [list(run) for _, run in itertools.groupby(inner, bool)]
        filled = [line for paragraph in paragraphs for line in _refill(paragraph, indent)]
        lines[rows] = [*filled, f'{indent}"""']
    return "\n".join(lines)


def _refill(lines: list[str], lead: str) -> list[str]:
    bare = [line.removeprefix(lead) for line in lines]
    # Lists, tables and examples are laid out by hand.
    if max(map(len, lines)) <= _WIDTH or any(_LIST_ITEM.match(line) for line in bare):
        return lines
    return fill(" ".join(bare), _WIDTH, lead, lead).split("\n")
