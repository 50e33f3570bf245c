"""Makes an edit to a function that is already loaded."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import os
from types import CodeType, FunctionType, ModuleType
from typing import Any

from . import tree
from .edit import inserted_text
from .patch import Edit
from .pattern import Misplaced
from .source import Function


class CannotPatch(Exception):
    """The loaded function is not the one in the source file."""


# What each edited function now runs, for the next edit to build on.
_running: dict[FunctionType, ast.FunctionDef] = {}


def apply(module: ModuleType, target: Function, edit: Edit) -> None:
    """Makes the edit on top of those that the function already has."""
    if edit.decorates:
        owner, name = _holder(module, target)
        setattr(owner, name, edit.code(getattr(owner, name)))
        return
    node = _running.get(_loaded(module, target), target.node)
    try:
        swap_code(module, target._replace(node=tree.edited(node, edit.at, inserted_text(edit))))
    except Misplaced as error:
        raise CannotPatch(f"{target.name} {error}") from error


def swap_code(module: ModuleType, target: Function) -> None:
    """Makes the loaded function run `target`.

    The function object stays, so imported names, default arguments and cached tuples all get the new code.
    """
    function = _loaded(module, target)
    old = function.__code__
    flags = old.co_flags & __future__.annotations.compiler_flag
    code = compile(_as_module(target), old.co_filename, "exec", flags, dont_inherit=True)
    for name in target.name.split("."):
        code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    if code.co_freevars != old.co_freevars:
        raise CannotPatch(f"{target.name} closes over other variables than its source shows")
    function.__code__ = code
    _running[function] = target.node


def _as_module(target: Function) -> ast.Module:
    owner, _, _ = target.name.rpartition(".")
    if not owner:
        return ast.Module([target.node], [])
    # Inside its class, super() and private names compile as they did.
    module = ast.parse(f"class {owner}: pass")
    vars(module.body[0]).update(body=[target.node])
    return module


def _holder(module: ModuleType, target: Function) -> tuple[Any, str]:
    *path, name = target.name.split(".")
    try:
        owner: Any = functools.reduce(getattr, path, module)
        # Ray's decorator leaves a handle under the class's name, and makes its actors of another class.
        if "__ray_metadata__" in vars(owner):
            owner = owner.__ray_metadata__.modified_class
        getattr(owner, name)
    except AttributeError as error:
        raise CannotPatch(f"{target.name} is not in the loaded module") from error
    return owner, name


def _loaded(module: ModuleType, target: Function) -> FunctionType:
    """The function compiled from `target`, under whatever wrappers others have put on it."""
    queue, seen = [getattr(*_holder(module, target))], set()
    for candidate in queue:
        if id(candidate) in seen:
            continue
        seen.add(id(candidate))
        if isinstance(candidate, FunctionType):
            if candidate.__globals__ is vars(module) and _compiled_from(candidate.__code__, target, module):
                return candidate
            for cell in candidate.__closure__ or ():
                with contextlib.suppress(ValueError):  # An empty cell.
                    queue += [cell.cell_contents] if callable(cell.cell_contents) else []
        queue += filter(None, (getattr(candidate, link, None) for link in ("__wrapped__", "__func__")))
    raise CannotPatch(f"{target.name} was replaced, or its file has changed since it was read")


def _compiled_from(code: CodeType, target: Function, module: ModuleType) -> bool:
    last_line = max(line or 0 for _, _, line in code.co_lines())
    return (
        code.co_name == target.node.name
        and os.path.basename(code.co_filename) == os.path.basename(module.__file__ or "")
        and code.co_firstlineno <= target.node.lineno <= last_line <= (target.node.end_lineno or 0)
    )
