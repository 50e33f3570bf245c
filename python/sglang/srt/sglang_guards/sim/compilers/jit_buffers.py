"""How large a JIT kernel's buffers must be, read from the Python that calls it.

Such a kernel gets bare addresses, and writes as far as its other arguments say. But a caller that can be lent
a buffer says what it would have allocated itself, in one of two ways:

    if scratch is None:                            if pool:
        scratch = torch.empty(2 * len(rows))           scratch = pool[:size]
                                                   else:
                                                       scratch = torch.empty(size)

A slice ends silently where its tensor does, so neither way makes sure of the size.
"""

import ast
import functools
import inspect
import itertools
import math
import sys
import textwrap
import traceback
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from ...trace import frames
from .. import gaps

_CALLERS = 3
_ALLOCATORS = ("empty", "zeros", "new_empty", "new_zeros")
# A size is worked out again only if that can change nothing.
_ARITHMETIC = (ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.BinOp, ast.UnaryOp, ast.Tuple)
_OPERATORS = (ast.operator, ast.unaryop, ast.expr_context)
_COUNTS = {"shape", "size", "numel", "len"}


class Need(NamedTuple):
    buffer: str
    shape: str  # Python for a tuple.
    line: int


def check(kernel: str, args: Sequence[Any]) -> None:
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    callers = (frame for frame in stack if frames.in_sglang(frame.f_code.co_filename))
    for frame in itertools.islice(callers, _CALLERS):
        for need in _needs_of(frame.f_code):
            given = frames.locals_of(frame).get(need.buffer)
            if not (isinstance(given, torch.Tensor) and any(given is each for each in args)):
                continue
            if need.line < frame.f_lineno and given.numel() < (size := _size(need, frame)):
                place = f"{frames.in_sglang(frame.f_code.co_filename)}:{need.line}"
                raise gaps.OutOfRange(
                    f"{kernel} is given the buffer {need.buffer} with {given.numel()} elements, and these"
                    f" rows need {size} ({place})"
                )


def needs(function: ast.FunctionDef) -> list[Need]:
    stores = [
        node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
    found = []
    for branch in (node for node in ast.walk(function) if isinstance(node, ast.If)):
        for buffer, shape in _lent_or_allocated(branch):
            names = {buffer, *(node.id for node in ast.walk(shape) if isinstance(node, ast.Name))}
            is_changed = any(each.id in names and each.lineno > (branch.end_lineno or 0) for each in stores)
            if not is_changed and all(map(_is_harmless, ast.walk(shape))):
                found.append(Need(buffer, ast.unparse(shape), shape.elts[0].lineno))
    return found


def _lent_or_allocated(branch: ast.If) -> Iterator[tuple[str, ast.Tuple]]:
    for here, there in ((branch.body, branch.orelse), (branch.orelse, branch.body)):
        lent = _assigned(there)
        for buffer, value in _assigned(here).items():
            if not (shape := _allocated(value)):
                continue
            match lent.get(buffer):
                case ast.Subscript(slice=ast.Slice(lower=None, upper=ast.expr() as end, step=None)):
                    if ast.dump(end) == ast.dump(shape.elts[0]):
                        yield buffer, shape
                # A default that does not go by a tensor's size may just be generous.
                case None if here is branch.body and ast.unparse(branch.test) == f"{buffer} is None":
                    if any(_word(node) in _COUNTS for node in ast.walk(shape)):
                        yield buffer, shape


def _assigned(statements: list[ast.stmt]) -> dict[str, ast.expr]:
    return {
        each.targets[0].id: each.value
        for each in statements
        if isinstance(each, ast.Assign) and isinstance(each.targets[0], ast.Name)
    }


def _allocated(value: ast.expr) -> ast.Tuple | None:
    if not (isinstance(value, ast.Call) and _word(value.func) in _ALLOCATORS and value.args):
        return None
    sizes = value.args[0].elts if isinstance(value.args[0], (ast.Tuple, ast.List)) else value.args
    return ast.Tuple(sizes, ast.Load()) if sizes else None


def _word(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _is_harmless(node: ast.AST) -> bool:
    return (
        _word(node.func) in _COUNTS
        if isinstance(node, ast.Call)
        else isinstance(node, _ARITHMETIC + _OPERATORS)
    )


@functools.cache
def _needs_of(code: CodeType) -> list[Need]:
    """Only the function is parsed, as its file may have thousands of lines."""
    if not {*_ALLOCATORS} & {*code.co_names}:
        return []
    try:
        lines, first = inspect.getsourcelines(code)
        (function,) = ast.parse(textwrap.dedent("".join(lines))).body
    except (OSError, SyntaxError, ValueError):
        return []
    return needs(ast.increment_lineno(function, first - 1)) if isinstance(function, ast.FunctionDef) else []


def _size(need: Need, frame: FrameType) -> int:
    """0 if it cannot be told, as when it rests on a name that only the other branch sets."""
    try:
        sizes = eval(need.shape, frame.f_globals, frames.locals_of(frame))
    except (NameError, AttributeError, TypeError, LookupError):
        return 0
    flat = [size for each in sizes for size in (each if isinstance(each, tuple) else [each])]
    return math.prod(flat) if all(isinstance(size, int) for size in flat) else 0
