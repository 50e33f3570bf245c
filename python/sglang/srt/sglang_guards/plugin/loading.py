"""The entry point that SGLang calls in its launcher and in every scheduler."""

from __future__ import annotations

import functools
import importlib.util
import multiprocessing
import os
from types import ModuleType

from ..common import settings, versions
from ..common.imports import after_import
from ..common.messages import say, warn_once
from ..patches import PATCHES, selection
from ..patching import in_memory
from ..patching.assessment import Assessment, JudgedEdit, assess
from ..patching.patch import Patch, PatchState
from . import children, manifest
from .features import FEATURES

# Holds what the launcher said, so that the processes it starts do not say it again.
_SAID = "_SGLANG_GUARDS_SAID"

_loaded = False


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


@functools.cache
def judge(disabled: frozenset[str]) -> tuple[str | None, str | None, list[Patch], list[Assessment]]:
    """Where SGLang is, why it is not supported, the patches that are on, and their and the features' states.

    This takes most of the loading time, and a process that is forked later inherits it.
    """
    root = _sglang_root()
    refusal = versions.unsupported(root) if root else "SGLang is not installed"
    wanted = [patch for patch in PATCHES if patch.name not in disabled]
    return (
        root,
        refusal,
        wanted,
        assess(root, [*wanted, *FEATURES]) if root and wanted and not refusal else [],
    )


def _load(chosen: selection.Selection, in_worker: bool) -> None:
    root, refusal, wanted, judged = judge(chosen.disabled)
    patches, features = judged[: len(wanted)], judged[len(wanted) :]
    drifted = [_drift(each.patch, each.detail) for each in patches if each.state is PatchState.DRIFTED]
    problems = [*chosen.problems, *drifted]
    if chosen.strict and (problems or (wanted and refusal)):
        raise _fatal([*problems, refusal] if refusal else problems)

    manifest.carried.extend(each.patch.name for each in patches if each.state is PatchState.APPLIED)
    for each in patches:
        _apply_on_import(each, chosen.strict)

    if not wanted:
        summary = f"all patches are switched off by {settings.DISABLE}"
    elif root is None or refusal:
        summary = f"{refusal}; running unpatched"
    else:
        summary = f"{versions.describe(root)}: applied {', '.join(manifest.carried) or 'nothing'}"
        if chosen.disabled:
            summary += f"; switched off {', '.join(sorted(chosen.disabled))}"
    _say_once([*(f"WARNING: {problem}" for problem in problems), summary], in_worker)
    # Last, so that Ray actors are sent what has been said.
    for each in features:
        if each.state is PatchState.DRIFTED:
            warn_once(_drift(each.patch, each.detail))
        _apply_on_import(each, strict=False)
    if judged:
        children.follow(load)


def _apply_on_import(assessment: Assessment, strict: bool) -> None:
    failed: list[JudgedEdit] = []

    def apply(judged: JudgedEdit, module: ModuleType) -> None:
        # The edits that are still to come count on the one that failed.
        if judged.target is None or any(judged.counts_on(other) for other in failed):
            return
        try:
            in_memory.apply(module, judged.target, judged.edit)
        except Exception as error:  # It would fail SGLang's import.
            is_known = isinstance(error, in_memory.CannotPatch)
            problem = _drift(assessment.patch, str(error) if is_known else repr(error))
            if strict:
                raise _fatal([problem]) from error
            failed.append(judged)
            if assessment.patch.name in manifest.carried:
                manifest.carried.remove(assessment.patch.name)
            warn_once(problem)

    for judged in assessment.edits:
        if judged.state is PatchState.APPLIED:
            after_import(judged.edit.module, functools.partial(apply, judged))


def _sglang_root() -> str | None:
    spec = importlib.util.find_spec("sglang")
    return os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else None


def _drift(patch: Patch, detail: str) -> str:
    if patch in FEATURES:
        return f"{patch.reason}, as {patch.edits[0].module} is not as expected: {detail}"
    lost = (
        "that function is left unguarded" if all(edit.stands_alone for edit in patch.edits) else "is left out"
    )
    return f"patch {patch.name} has drifted, and {lost}: {detail}"


def _fatal(problems: list[str]) -> SystemExit:
    # SGLang logs a plugin's Exception and carries on.
    return SystemExit(f"sglang-guards: {'; '.join(problems)} (fatal, as {settings.STRICT} is set)")


def _say_once(lines: list[str], in_worker: bool) -> None:
    in_worker = in_worker or multiprocessing.parent_process() is not None
    if not (in_worker and os.environ.get(_SAID) == repr(lines)):
        os.environ[_SAID] = repr(lines)
        say(lines)
