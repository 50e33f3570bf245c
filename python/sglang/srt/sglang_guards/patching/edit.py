"""Turns an edit into the text that it adds, and adds it to a file's text."""

from __future__ import annotations

import ast
import functools
import importlib.util
import re
import textwrap
from collections.abc import Callable
from typing import Any

from . import source
from .patch import Edit
from .splice import spliced

PACKAGE = __name__.rsplit(".", 2)[0]


@functools.cache
def ours(code: Callable[..., Any]) -> source.Function:
    """The source of one of this package's patch functions."""
    with open(code.__globals__["__file__"], encoding="utf-8") as file:
        function = source.find(file.read(), code.__name__)
    assert function is not None, f"{code.__name__} is no top-level function"
    return function


def inserted_text(edit: Edit, package: str = PACKAGE) -> str:
    """The statements that go into the target, with imports of ours spelled from `package`."""
    function = ours(edit.code)
    first, last = function.header_end + 1, function.node.end_lineno or 0
    lines = function.text.split("\n")[first - function.node.lineno : last + 1 - function.node.lineno]

    def absolute(match: re.Match[str]) -> str:
        module = importlib.util.resolve_name(match[1], edit.code.__globals__["__package__"])
        return f"from {package}{module.removeprefix(PACKAGE)} import "

    return re.sub(r"from (\.[\w.]*) import ", absolute, textwrap.dedent("\n".join(lines))) + "\n"


def edited_text(module_text: str, name: str, edit: Edit, package: str = PACKAGE, code: str = "") -> str:
    """The module with the edit made to the function `name`: what the plugin runs, as a file.

    `code` goes in instead of the edit's own statements.
    """
    target = source.find(module_text, name)
    if target is None:
        raise LookupError(f"{edit.path} has no {name}")
    if edit.at:
        return spliced(target, edit.at, code or inserted_text(edit, package))
    lines = module_text.split("\n")
    if not edit.decorates:
        added = textwrap.indent(code or inserted_text(edit, package), " " * target.node.body[0].col_offset)
        lines.insert(target.header_end, added)
        return "\n".join(lines)
    lines.insert(target.node.lineno - 1, f"{' ' * target.node.col_offset}@{edit.code.__name__}")
    imports_end = max(
        (
            node.end_lineno or 0
            for node in ast.parse(module_text).body
            if isinstance(node, ast.Import | ast.ImportFrom) and node.lineno < target.node.lineno
        ),
        default=0,
    )
    module = package + edit.code.__module__.removeprefix(PACKAGE)
    lines.insert(imports_end, f"from {module} import {edit.code.__name__}")
    return "\n".join(lines)
