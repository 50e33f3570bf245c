"""Which patches are wanted, and what to do with each. With a warm cache, neither imports the patches."""

from __future__ import annotations

import os

from ..common import settings
from ..patching import files
from . import cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    class Choice(TypedDict):
        """What the user's settings ask for."""

        key: bytes
        wanted: list[str]
        disabled: list[str]
        strict: bool
        problems: list[str]
        files: list[str]
        """Those under `sglang/` that decide the wanted patches' states."""

    class Decisions(TypedDict):
        applied: list[str]
        drifted: dict[str, str]
        """With the reason."""
        edits: list[tuple[str, int, str, str, str]]
        """For each to be made: its patch, its place in that patch, and its module, file and function."""


NOTHING: Decisions = {"applied": [], "drifted": {}, "edits": []}


def choose() -> Choice:
    values = [os.fsencode(os.environ.get(name, "")) for name in (settings.DISABLE, settings.STRICT)]
    key = cache.key_of([*values, *cache.our_sources()])
    return cache.recall_or_make("choices", key, lambda: _choose(key))


def decide(root: str, choice: Choice) -> tuple[Decisions, dict[str, bytes | None]]:
    """Also returns the files that were judged, by path."""
    contents = {path: files.content(root, path) for path in choice["files"]}
    key = cache.key_of([choice["key"], *(content or b"" for content in contents.values())])
    return cache.recall_or_make("decisions", key, lambda: _decide(choice, contents)), contents


def _choose(key: bytes) -> Choice:
    from ..patches import PATCHES, selection
    from ..patching.patch import files_of

    chosen = selection.read()
    wanted = [patch for patch in PATCHES if patch.name not in chosen.disabled]
    return {
        "key": key,
        "wanted": [patch.name for patch in wanted],
        "disabled": sorted(chosen.disabled),
        "strict": chosen.strict,
        "problems": list(chosen.problems),
        "files": sorted(files_of(wanted)),
    }


def _decide(choice: Choice, contents: dict[str, bytes | None]) -> Decisions:
    from ..patches import PATCHES
    from ..patching.assessment import assess_texts
    from ..patching.patch import State

    texts = {path: files.decoded(content) for path, content in contents.items()}
    judged = assess_texts(texts.get, (patch for patch in PATCHES if patch.name in choice["wanted"]))
    return {
        "applied": [each.patch.name for each in judged if each.state is State.APPLIED],
        "drifted": {each.patch.name: each.detail for each in judged if each.state is State.DRIFTED},
        "edits": [
            (each.patch.name, number, one.edit.module, one.edit.path, one.target.name)
            for each in judged
            for number, one in enumerate(each.edits)
            if one.target and one.state is State.APPLIED
        ],
    }
