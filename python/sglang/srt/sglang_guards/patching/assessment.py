"""Decides from SGLang's source text what each patch would do to it."""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from ..common.syntax import index
from ..common.versions import Root
from ..inventory.definitions import Definitions
from ..inventory.name import Name
from . import names, source, tree
from .edit import inserted_text, ours
from .patch import Edit, Patch, PatchState, original
from .pattern import Misplaced, locate, search


class JudgedEdit(NamedTuple):
    """What one edit would do to this SGLang."""

    edit: Edit
    state: PatchState
    detail: str
    target: source.Function | None = None
    missing: tuple[Name, ...] = ()
    """The names that its code uses and this SGLang lacks."""

    def counts_on(self, other: JudgedEdit) -> bool:
        """Whether it is wrong to make this edit without that other one of its patch."""
        return not self.edit.stands_alone or (self.edit.path, self.edit.names) == (
            other.edit.path,
            other.edit.names,
        )


class Assessment(NamedTuple):
    patch: Patch
    edits: tuple[JudgedEdit, ...]

    @property
    def state(self) -> PatchState:
        states = {judged.state for judged in self.edits}
        order = (PatchState.DRIFTED, PatchState.APPLIED, PatchState.FIXED_UPSTREAM)
        return next((state for state in order if state in states), PatchState.NOT_APPLICABLE)

    @property
    def detail(self) -> str:
        """Why the patch is in its state."""
        found = dict.fromkeys(
            (judged.edit.path if judged.state is PatchState.APPLIED else "", judged.detail)
            for judged in self.edits
            if judged.state is self.state
        )
        details = [detail for _, detail in found]
        return "edits " + ", ".join(details) if self.state is PatchState.APPLIED else "; ".join(details)

    @property
    def missing(self) -> list[Name]:
        return sorted({name for judged in self.edits for name in judged.missing})

    @property
    def targets(self) -> list[str]:
        """The functions that were found, as `module:name`."""
        return [f"{judged.edit.module}:{judged.target.name}" for judged in self.edits if judged.target]


def assess(root: Root, patches: Iterable[Patch]) -> list[Assessment]:
    return assess_texts(functools.cache(functools.partial(source.read, root)), patches)


def assess_texts(read: Callable[[str], str | None], patches: Iterable[Patch]) -> list[Assessment]:
    """`read` gives the text of a file under `sglang/`."""
    assessments: list[Assessment] = []
    definitions = Definitions(read)
    # Parsing makes many objects and no cycles, so the collector's passes over them are wasted time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        for patch in patches:
            earlier = [done for each in assessments for done in each.edits]
            edits = [_with_names(patch, each, definitions) for each in _judge_all(patch, read, earlier)]
            assessments.append(Assessment(patch, tuple(_all_or_none(each, edits) for each in edits)))
        return assessments
    finally:
        if collecting:
            gc.enable()


def _judge_all(
    patch: Patch, read: Callable[[str], str | None], earlier: Sequence[JudgedEdit]
) -> list[JudgedEdit]:
    edits: list[JudgedEdit] = []
    known = {name for edit in patch.edits for name in edit.names}
    for edit in patch.edits:
        if edit.only_without and edit.only_without[1] in (read(edit.only_without[0]) or ""):
            continue
        if edit.only_with and edit.only_with[1] not in (read(edit.only_with[0]) or ""):
            edits.append(
                JudgedEdit(
                    edit, PatchState.NOT_APPLICABLE, f"this SGLang's {edit.only_with[0]} lacks the cause"
                )
            )
        else:
            edits.append(judge(edit, read(edit.path), [*earlier, *edits], known))
    sign = patch.needed_with
    if sign and not any(each.target for each in edits) and sign[1] in (read(sign[0]) or ""):
        lost = f"{sign[0]} shows that it is needed, but {edits[0].detail}"
        edits = [each._replace(state=PatchState.DRIFTED, detail=lost) for each in edits]
    return edits


def _with_names(patch: Patch, judged: JudgedEdit, definitions: Definitions) -> JudgedEdit:
    """An edit that fits its function has still drifted if its code uses a name that is gone."""
    if judged.state is not PatchState.APPLIED or not judged.target:
        return judged
    if not (missing := definitions.missing(names.used_by(patch, judged.edit, judged.target.name))):
        return judged
    detail = f"this SGLang no longer has {', '.join(map(str, missing))}"
    return judged._replace(state=PatchState.DRIFTED, detail=detail, missing=tuple(missing))


def _all_or_none(judged: JudgedEdit, edits: Sequence[JudgedEdit]) -> JudgedEdit:
    """A patch's edits count on each other, so one that drifts holds back the rest."""
    if judged.state is PatchState.APPLIED and judged.target:
        for other in (each for each in edits if each.state is PatchState.DRIFTED and judged.counts_on(each)):
            return other._replace(edit=judged.edit, target=judged.target)
    return judged


def _in_function(edits: Sequence[JudgedEdit], path: str, target: source.Function) -> list[JudgedEdit]:
    return [
        each for each in edits if each.edit.path == path and each.target and each.target.name == target.name
    ]


def judge(
    edit: Edit, module_text: str | None, earlier: Sequence[JudgedEdit] = (), known: Collection[str] = ()
) -> JudgedEdit:
    """What the edit would do, after the `earlier` ones, to a module with this text or to a missing one.

    `known` has the names of functions that are no new name for its target.
    """
    try:
        target = next(filter(None, (source.find(module_text or "", name) for name in edit.names)), None)
    except SyntaxError as error:
        return JudgedEdit(edit, PatchState.DRIFTED, f"{edit.path} does not parse at line {error.lineno}")
    if target is None:
        if edit.expected_with is None or edit.expected_with in (module_text or ""):
            return JudgedEdit(edit, PatchState.DRIFTED, f"{edit.names[0]} is gone from {edit.path}")
        if twin := _renamed_to(edit, module_text or "", known):
            return JudgedEdit(edit, PatchState.DRIFTED, f"{edit.names[0]} is gone, and may now be {twin}")
        return JudgedEdit(edit, PatchState.NOT_APPLICABLE, f"this SGLang has no {edit.names[0]}")
    if _carries(target, edit):
        return JudgedEdit(
            edit, PatchState.FIXED_UPSTREAM, f"{target.name} has this patch in its source", target
        )
    if edit.fixed and edit.fixed(target):
        return JudgedEdit(edit, PatchState.FIXED_UPSTREAM, f"{target.name} has its own fix", target)
    if problem := _other_params(target, edit) or (not edit.decorates and _misfit(target, edit)):
        return JudgedEdit(edit, PatchState.DRIFTED, f"{target.name} {problem}", target)
    made = [
        judged.edit
        for judged in _in_function(earlier, edit.path, target)
        if judged.state is PatchState.APPLIED
    ]
    if problem := _misplaced(target, edit, made):
        return JudgedEdit(edit, PatchState.DRIFTED, f"{target.name} {problem}", target)
    return JudgedEdit(edit, PatchState.APPLIED, target.name, target)


def _renamed_to(edit: Edit, module_text: str, known: Collection[str]) -> str | None:
    """A public function of the module with just the parameters of a target that is missing."""
    wanted = edit.params.split()
    for name in re.findall(rf"(?m)^def ([a-z]\w*)\(\s*{wanted[0]}\b", module_text):
        with contextlib.suppress(SyntaxError):
            if (
                name not in known
                and (other := source.find(module_text, name))
                and not _other_params(other, edit)
            ):
                return str(name)
    return None


def _carries(target: source.Function, edit: Edit) -> bool:
    if edit.decorates:
        return f"@{edit.code.__name__}\n" in target.module_text
    # Mostly a word of the new code is not in the function, which spares a search of its tree.
    words = (
        vars(node).get("id") or vars(node).get("attr") for node in ast.walk(ours(edit.code).statements[-1])
    )
    if any(word not in target.text for word in words if word not in (None, "_", original.__name__)):
        return False
    return tree.carries(target.node, edit.at, inserted_text(edit))


def _other_params(target: source.Function, edit: Edit) -> str | None:
    if edit.params == "*":
        return None
    known = edit.params.split()
    lost = [name for name in known if not name.endswith("?") and name not in target.params]
    gained = [name for name in target.params if name not in known and f"{name}?" not in known]
    changes = [f"{verb} {', '.join(names)}" for verb, names in (("lost", lost), ("gained", gained)) if names]
    return f"has other parameters: it {' and '.join(changes)}" if changes else None


def _misfit(target: source.Function, edit: Edit) -> str | None:
    """Why our statements would not work in this function, if they would not."""
    if not target.statements or target.statements[0].lineno == target.node.lineno:
        return "has no body to edit"
    body, code = ours(edit.code), edit.code.__code__
    for name in code.co_varnames:
        if name not in target.params and name in target.text and _reads_global(target, name):
            return f"uses a global {name}, which the patch would hide"
    last = target.statements[-1]
    if not edit.at and isinstance(last, ast.Return):
        branches = [node for node in body.statements if isinstance(node, ast.If)]
        returns = [node for branch in branches for node in branch.body if isinstance(node, ast.Return)]
        if any(_values_in(each) != _values_in(last) for each in returns):
            return f"now returns {_values_in(last)} value{'s' * (_values_in(last) > 1)}"
    lacking = (each for each in edit.needs if not search((target.node,), each))
    return next((f"no longer has `{each}`" for each in lacking), None)


def _values_in(statement: ast.Return) -> int:
    return len(statement.value.elts) if isinstance(statement.value, ast.Tuple) else 1


def _misplaced(target: source.Function, edit: Edit, made: Sequence[Edit]) -> str | None:
    """Why an edit in place does not fit the function, as it is or once the other edits are `made`."""
    if edit.at is None:
        return None
    try:
        tree.check_room(target, edit.at, inserted_text(edit))
    except Misplaced as error:
        return str(error)
    node, theirs, body = target.node, {*target.params, *_assigned(target.node)}, ours(edit.code)
    if made:
        for other in (other for other in made if not other.decorates):
            node = tree.edited(node, other.at, inserted_text(other))
            theirs |= _assigned(ours(other.code).node)
        try:
            locate(node, edit.at.patterns)
        except Misplaced as error:
            return f"{error} once an earlier edit is made"
    if lost := [name for name in body.params if name not in theirs]:
        return f"no longer has the variable {lost[0]}"
    if taken := sorted(_assigned(body.node).difference(body.params, "_") & theirs):
        return f"has a variable {taken[0]}, which the patch would overwrite"
    return None


def _assigned(function: ast.FunctionDef) -> set[str]:
    return {name.id for name in index(function).all(ast.Name) if isinstance(name.ctx, ast.Store)}


def _reads_global(function: source.Function, name: str) -> bool:
    uses = [node for node in index(function.node).all(ast.Name) if node.id == name]
    return bool(uses) and all(isinstance(use.ctx, ast.Load) for use in uses)
