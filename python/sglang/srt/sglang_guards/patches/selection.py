"""Which patches the user's settings switch off, and whether the rest are enforced."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from ..common.settings import DISABLE, STRICT
from . import PATCHES


class Selection(NamedTuple):
    disabled: frozenset[str]
    """Patch names, with groups and `all` spelled out."""
    strict: bool
    problems: tuple[str, ...]
    """One line for each value that means nothing."""


def read(environment: Mapping[str, str] = os.environ) -> Selection:
    disabled: set[str] = set()
    problems = []
    for word in filter(None, (word.strip().lower() for word in environment.get(DISABLE, "").split(","))):
        named = {patch.name for patch in PATCHES if word in ("all", patch.group, patch.name)}
        if not named:
            known = dict.fromkeys(["all", *(p.group for p in PATCHES), *(p.name for p in PATCHES)])
            problems.append(f"{DISABLE} names {word!r}, which is no patch or group; use {', '.join(known)}")
        disabled |= named
    value = environment.get(STRICT, "").strip().lower()
    # Whoever mistyped a value here was asking for strictness.
    strict = value not in ("", "0", "false", "no", "off")
    if strict and value not in ("1", "true", "yes", "on"):
        problems.append(f"{STRICT} is {value!r}; use 1 or 0")
    return Selection(frozenset(disabled), strict, tuple(problems))
