"""Finds one function in a source file."""

from __future__ import annotations

import ast
import functools
import re
from typing import NamedTuple

from .files import read as read


class Function(NamedTuple):
    name: str
    """`function` or `Class.method`."""
    node: ast.FunctionDef
    """Without decorators, and with the file's line numbers."""
    text: str
    module_text: str

    @property
    def statements(self) -> list[ast.stmt]:
        """The body without its docstring."""
        return self.node.body[ast.get_docstring(self.node, clean=False) is not None :]

    @property
    def params(self) -> list[str]:
        args = self.node.args
        listed = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
        return [arg.arg for arg in listed if arg]

    @property
    def header_end(self) -> int:
        """The last line of the signature and docstring. Comments below it belong to the body."""
        lines = self.text.split("\n")
        line = self.statements[0].lineno - 1 if self.statements else self.node.end_lineno or 0
        while lines[line - self.node.lineno].strip()[:1] in ("", "#"):
            line -= 1
        return line


def _is_quoted(module_text: str, position: int) -> bool:
    """Whether a line starts inside a string. The file is parsed only if its quotes suggest so."""
    if not any(module_text.count(quotes, 0, position) % 2 for quotes in ('"""', "'''")):
        return False
    line = module_text.count("\n", 0, position) + 1
    strings = (
        node for node in ast.walk(ast.parse(module_text)) if isinstance(node, ast.Constant | ast.JoinedStr)
    )
    return any(node.lineno < line <= (node.end_lineno or 0) for node in strings)


@functools.lru_cache(maxsize=16)  # Several edits go into one function.
def find(module_text: str, name: str) -> Function | None:
    """Raises SyntaxError if the function does not parse.

    Only its own lines are parsed: SGLang's modules are long, and every process pays for this.
    """
    owner, _, bare = name.rpartition(".")
    text, start, end, indent = "\n" + module_text, 0, len(module_text) + 1, ""
    if owner:
        if not (found := re.search(rf"\nclass {owner}\b", text)):
            return None
        following = re.compile(r"\n(?:class|def) ").search(text, found.end())
        start, end, indent = found.end(), following.start() if following else end, "    "
    # The last definition is the one that stays bound.
    first, header = start, f"\n{indent}def {bare}("
    if (start := text.rfind(header, first, end)) < 0:
        return None
    while (earlier := text.rfind(header, first, start)) >= 0 and _is_quoted(module_text, start):
        start = earlier
    line = text.count("\n", 0, start) + 1
    # Blank lines keep the line numbers, and a method needs a block to stand in.
    lead = "if 1:" + "\n" * (line - 1) if owner else "\n" * (line - 1)
    dedent = re.compile(rf"\n {{0,{len(indent)}}}[^\s#)]")
    end = start
    while True:
        found = dedent.search(text, end + 1)
        end = found.start() if found else len(text)
        try:
            node = ast.parse(lead + text[start + 1 : end]).body[0]
        except SyntaxError:
            if found is None:
                raise
            continue  # That line was inside a string.
        node = node.body[0] if isinstance(node, ast.If) else node
        assert isinstance(node, ast.FunctionDef)
        return Function(name, node, text[start + 1 : end], module_text)
