"""The entry point that SGLang calls in its launcher and in every scheduler.

With a warm cache nothing here imports `typing`, `re` or `ast`, which together take longer than all the rest.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from types import ModuleType

from ..common import settings, versions
from ..common.imports import after_import
from ..common.messages import say
from . import decisions, hooks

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
    chosen = decisions.choose()
    try:
        _load(chosen, in_worker)
    except Exception as error:
        if chosen["strict"]:
            raise _fatal([f"could not load: {error!r}"]) from error
        raise


def applied() -> list[str]:
    """The names of the patches that this process carries, or will when their modules are imported."""
    return list(_applied)


def _load(chosen: decisions.Choice, in_worker: bool) -> None:
    root = _sglang_root()
    refusal = versions.unsupported(root) if root else "SGLang is not installed"
    decided, contents = decisions.decide(root, chosen) if root and not refusal else (decisions.NOTHING, {})
    problems = [*chosen["problems"], *(_drift(*each) for each in decided["drifted"].items())]
    if chosen["strict"] and (problems or (chosen["wanted"] and refusal)):
        raise _fatal([*problems, refusal] if refusal else problems)

    _applied.extend(decided["applied"])
    for patch, number, module, path, function in decided["edits"]:
        after_import(
            module, functools.partial(_apply, patch, number, function, contents[path], chosen["strict"])
        )

    if not chosen["wanted"]:
        summary = f"all patches are switched off by {settings.DISABLE}"
    elif root is None or refusal:
        summary = f"{refusal}; running unpatched"
    else:
        summary = f"{versions.describe(root)}: applied {', '.join(_applied) or 'nothing'}"
        if chosen["disabled"]:
            summary += f"; switched off {', '.join(chosen['disabled'])}"
    _say_once([*(f"WARNING: {problem}" for problem in problems), summary], in_worker)
    # Last, so that Ray actors are sent what has been said.
    if chosen["wanted"] and not refusal:
        hooks.install()


def _apply(
    patch: str, number: int, function: str, content: bytes | None, strict: bool, module: ModuleType
) -> None:
    from ..patches import PATCHES
    from ..patching import files, in_memory, source

    edit = next(each for each in PATCHES if each.name == patch).edits[number]
    target = source.find(files.decoded(content) or "", function)
    assert target is not None
    try:
        in_memory.apply(module, target, edit)
    except in_memory.CannotPatch as error:
        problem = _drift(patch, str(error))
        if strict:
            raise _fatal([problem]) from error
        if patch in _applied:
            _applied.remove(patch)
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
