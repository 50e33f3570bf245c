"""The names of SGLang's that a patch uses, in its edits and in the modules of ours that those import."""

from __future__ import annotations

import ast
import builtins
import functools
from collections.abc import Iterable
from pathlib import Path

from ..common.syntax import index
from ..inventory import uses
from ..inventory.name import Name
from .edit import ours
from .patch import Edit, Patch, original


def used_by(patch: Patch, edit: Edit, function: str) -> set[Name]:
    """By one of the patch's edits, once it is made to `function`."""
    others = (part for other in patch.edits if other is not edit for part in _uses(other, other.names[0]))
    own = _uses(edit, function)
    return uses.names_of(own, [*own, *others]) | set(map(Name.at, edit.also_uses))


@functools.cache
def _uses(edit: Edit, function: str) -> list[uses.Uses]:
    file = Path(edit.code.__globals__["__file__"])
    if edit.decorates:
        return uses.in_modules([file])
    params, code = ours(edit.code).params, ast.Module(ours(edit.code).statements, [])
    # The edit's statements run in the target's module, and in its class.
    borrowed = {name: f"{edit.module}:{name}" for name in _globals(code, params)}
    known = {name: place for name, place in borrowed.items() if name[0].isupper()}
    if owner := function.rpartition(".")[0]:
        known |= dict.fromkeys(("self", "cls"), f"{edit.module}:{owner}")
    body = uses.in_code(code, file, known)
    return [
        body._replace(names=body.names.union(map(Name.at, borrowed.values()))),
        *uses.in_modules(body.files),
    ]


def _globals(code: ast.AST, params: Iterable[str]) -> set[str]:
    nodes = index(code)
    bound = {name.id for name in nodes.all(ast.Name) if not isinstance(name.ctx, ast.Load)}
    bound.update(each.asname or each.name.partition(".")[0] for each in nodes.all(ast.alias))
    bound.update(each.name for each in nodes.all(ast.FunctionDef))
    bound.update(params, (each.arg for each in nodes.all(ast.arg)), vars(builtins), [original.__name__])
    return {name.id for name in nodes.all(ast.Name)} - bound
