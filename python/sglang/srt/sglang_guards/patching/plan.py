"""Decides from SGLang's source text what each patch would do to it."""

from __future__ import annotations

import ast
import builtins
import functools
import gc
import re
from collections.abc import Iterable
from typing import NamedTuple

from . import source
from .edit import ours
from .patch import Edit, Patch, State


class Step(NamedTuple):
    edit: Edit
    state: State
    detail: str
    target: source.Function | None = None


class Plan(NamedTuple):
    patch: Patch
    steps: tuple[Step, ...]

    @property
    def state(self) -> State:
        states = {step.state for step in self.steps}
        order = (State.DRIFTED, State.APPLIED, State.FIXED_UPSTREAM)
        return next((state for state in order if state in states), State.NOT_APPLICABLE)

    @property
    def detail(self) -> str:
        """Why the patch is in its state."""
        details = [step.detail for step in self.steps if step.state is self.state]
        return "edits " + ", ".join(details) if self.state is State.APPLIED else "; ".join(details)

    @property
    def targets(self) -> list[str]:
        """The functions that were found, as `module:name`."""
        return [f"{step.edit.module}:{step.target.name}" for step in self.steps if step.target]


def plan(root: source.Root, patches: Iterable[Patch]) -> list[Plan]:
    read = functools.cache(functools.partial(source.read, root))

    def step(edit: Edit) -> Step:
        if edit.only_with and edit.only_with[1] not in (read(edit.only_with[0]) or ""):
            return Step(edit, State.NOT_APPLICABLE, f"this SGLang's {edit.only_with[0]} lacks the cause")
        return judge(edit, read(edit.path))

    # Parsing makes many objects and no cycles, so the collector's passes over them are wasted time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return [Plan(each, tuple(map(step, each.edits))) for each in patches]
    finally:
        if collecting:
            gc.enable()


def judge(edit: Edit, module_text: str | None) -> Step:
    """What the edit would do to a module with this text, or to a missing module."""
    try:
        target = next(filter(None, (source.find(module_text or "", name) for name in edit.names)), None)
    except SyntaxError as error:
        return Step(edit, State.DRIFTED, f"{edit.path} does not parse at line {error.lineno}")
    if target is None:
        if edit.sign is None or edit.sign in (module_text or ""):
            return Step(edit, State.DRIFTED, f"{edit.names[0]} is gone from {edit.path}")
        return Step(edit, State.NOT_APPLICABLE, f"this SGLang has no {edit.names[0]}")
    if _carries(target, edit):
        return Step(edit, State.FIXED_UPSTREAM, f"{target.name} has this patch in its source", target)
    if edit.fixed and edit.fixed(target):
        return Step(edit, State.FIXED_UPSTREAM, f"{target.name} has its own fix", target)
    if problem := _other_params(target, edit) or (not edit.decorates and _misfit(target, edit)):
        return Step(edit, State.DRIFTED, f"{target.name} {problem}", target)
    return Step(edit, State.APPLIED, target.name, target)


def _carries(target: source.Function, edit: Edit) -> bool:
    if edit.decorates:
        return f"@{edit.code.__name__}\n" in target.module_text
    # Imports of our own code are spelled differently in a checkout.
    wanted = [node for node in ours(edit.code).statements if not isinstance(node, ast.ImportFrom)]
    found = [node for node in target.statements if not isinstance(node, ast.ImportFrom)][: len(wanted)]
    return len(found) == len(wanted) and all(
        type(a) is type(b) and ast.dump(a) == ast.dump(b) for a, b in zip(found, wanted, strict=True)
    )


def _other_params(target: source.Function, edit: Edit) -> str | None:
    known = edit.params.split()
    lost = [name for name in known if not name.endswith("?") and name not in target.params]
    gained = [name for name in target.params if name not in known and f"{name}?" not in known]
    changes = [f"{verb} {', '.join(names)}" for verb, names in (("lost", lost), ("gained", gained)) if names]
    return f"has other parameters: it {' and '.join(changes)}" if changes else None


def _misfit(target: source.Function, edit: Edit) -> str | None:
    """Why our statements would not work at the top of this function, if they would not."""
    if not target.statements or target.statements[0].lineno == target.node.lineno:
        return "has no body to edit"
    body, code = ours(edit.code), edit.code.__code__
    for name in code.co_names:
        # A dotted name is that of a module which the statements import themselves.
        is_global = "." not in name and f".{name}" not in body.text and name not in code.co_varnames
        if is_global and not hasattr(builtins, name) and not _binds(target.module_text, name):
            return f"is in a module that no longer has {name}"
    for attribute in re.findall(r"\bself\.\w+", body.text):
        if attribute not in target.module_text:
            return f"is in a class that no longer has {attribute}"
    for name in code.co_varnames:
        if name not in target.params and name in target.text and _reads_global(target, name):
            return f"uses a global {name}, which the patch would hide"
    last = target.statements[-1]
    if isinstance(last, ast.Return) and isinstance(last.value, ast.Tuple):
        branches = [node for node in body.statements if isinstance(node, ast.If)]
        returned = [node.value for branch in branches for node in branch.body if isinstance(node, ast.Return)]
        if any(len(getattr(value, "elts", [value])) != len(last.value.elts) for value in returned):
            return f"now returns {len(last.value.elts)} values"
    return None


def _binds(module_text: str, name: str) -> bool:
    """Whether the module imports or defines the name, as far as its text shows."""
    pattern = rf"\n(?:(?:import|from|def) [^\n]*\b{name}\b| +{name},\n|{name} =)"
    return re.search(pattern, "\n" + module_text) is not None


def _reads_global(function: source.Function, name: str) -> bool:
    if not re.search(rf"\b{name}\b", function.text):
        return False
    uses = [node for node in ast.walk(function.node) if isinstance(node, ast.Name) and node.id == name]
    return bool(uses) and all(isinstance(use.ctx, ast.Load) for use in uses)
