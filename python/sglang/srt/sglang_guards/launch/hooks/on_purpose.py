"""Tells an error with which SGLang refuses a setting from one with which it fails on a batch."""

import ast
import linecache
import re

_KINDS = (AssertionError, NotImplementedError, ValueError)
_WORDS = re.compile(r"\b(supports?|(un)?supported|requires|(in)?compatible|deprecated)\b", re.IGNORECASE)
_OF_A_BATCH = re.compile(
    r"\.(shape|size|numel|stride|is_contiguous|data_ptr)\b|\blen\(|batch|is_idle|\bbs\b|tokens\b|\brows\b|_lens?\b"
)


def is_refusal(error: BaseException, file: str, line: int) -> bool:
    """A refusal says so, and would meet any batch alike. The error was raised at that line."""
    if type(error) not in _KINDS or not _WORDS.search(str(error)):
        return False
    guards = [
        node
        for node in ast.walk(ast.parse("".join(linecache.getlines(file))))
        if isinstance(node, (ast.If, ast.Assert)) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    # The innermost decides: an outer one only says how the rank got here.
    return not (guards and _OF_A_BATCH.search(ast.unparse(guards[-1].test)))
