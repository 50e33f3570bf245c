"""The entry point that SGLang calls in its launcher and in every scheduler."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from types import ModuleType

from ..common import settings, versions
from ..common.imports import after_import
from ..common.messages import say
from ..patches import PATCHES, selection
from ..patching import in_memory
from ..patching.assessment import Assessment, JudgedEdit, assess
from ..patching.patch import State
from . import hooks

# Holds what the launcher said, so that the processes it starts do not say it again.
_SAID = "_SGLANG_GUARDS_SAID"

_loaded = False
_applied: list[str] = []


def load(*, in_worker: bool = False) -> None:
    """Arranges for each patch to be applied when its module is imported, or now if it already is.

    `in_worker` says that a launcher, which has printed its own summary, started this process.
    """
    global _loaded
    if _loaded:
        return
    _loaded = True
    chosen = selection.read()
    try:
        _load(chosen, in_worker)
    except Exception as error:
        if chosen.strict:
            raise _fatal([f"could not load: {error!r}"]) from error
        raise


def applied() -> list[str]:
    """The names of the patches that this process carries, or will when their modules are imported."""
    return list(_applied)


def _load(chosen: selection.Selection, in_worker: bool) -> None:
    wanted = [patch for patch in PATCHES if patch.name not in chosen.disabled]
    problems = list(chosen.problems)
    root = _sglang_root()
    refusal = versions.unsupported(root) if root else "SGLang is not installed"
    assessments = assess(root, wanted) if root and not refusal else []
    for each in assessments:
        if each.state is State.DRIFTED:
            problems.append(_drift(each.patch.name, each.detail))
    if chosen.strict and (problems or (wanted and refusal)):
        raise _fatal([*problems, refusal] if refusal else problems)

    _applied.extend(each.patch.name for each in assessments if each.state is State.APPLIED)
    for each in assessments:
        for judged in each.edits:
            if judged.state is State.APPLIED:
                after_import(judged.edit.module, functools.partial(_apply, each, judged, chosen.strict))

    if not wanted:
        summary = f"all patches are switched off by {settings.DISABLE}"
    elif root is None or refusal:
        summary = f"{refusal}; running unpatched"
    else:
        summary = f"{versions.describe(root)}: applied {', '.join(_applied) or 'nothing'}"
        if chosen.disabled:
            summary += f"; switched off {', '.join(sorted(chosen.disabled))}"
    _say_once([*(f"WARNING: {problem}" for problem in problems), summary], in_worker)
    # Last, so that Ray actors are sent what has been said.
    if assessments:
        hooks.install()


def _apply(each: Assessment, judged: JudgedEdit, strict: bool, module: ModuleType) -> None:
    assert judged.target is not None
    try:
        in_memory.apply(module, judged.target, judged.edit)
    except in_memory.CannotPatch as error:
        problem = _drift(each.patch.name, str(error))
        if strict:
            raise _fatal([problem]) from error
        if each.patch.name in _applied:
            _applied.remove(each.patch.name)
        say([f"WARNING: {problem}"])


def _sglang_root() -> str | None:
    spec = importlib.util.find_spec("sglang")
    return os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else None


def _drift(name: str, detail: str) -> str:
    return f"patch {name} has drifted, and that function is left unguarded: {detail}"


def _fatal(problems: list[str]) -> SystemExit:
    # SGLang logs a plugin's Exception and carries on.
    return SystemExit(f"sglang-guards: {'; '.join(problems)} (fatal, as {settings.STRICT} is set)")


def _say_once(lines: list[str], in_worker: bool) -> None:
    multiprocessing = sys.modules.get("multiprocessing")
    in_worker = in_worker or (multiprocessing is not None and multiprocessing.parent_process() is not None)
    if not (in_worker and os.environ.get(_SAID) == repr(lines)):
        os.environ[_SAID] = repr(lines)
        say(lines)
