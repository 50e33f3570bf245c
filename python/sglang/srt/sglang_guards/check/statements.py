"""Quotes a statement of SGLang's source."""

import ast
from pathlib import Path

_LONGEST = 300


def at(file: Path, line: int) -> str:
    """On one line, however many it has in the file."""
    holding = [
        node
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    return ast.unparse(holding[-1]).partition("\n")[0][:_LONGEST] if holding else ""
