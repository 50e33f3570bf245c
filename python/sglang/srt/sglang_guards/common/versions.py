"""Says which SGLang a folder holds, and whether the patches are meant for it."""

from __future__ import annotations

import os

# Not a Path: importing pathlib, or re, would add much to the time that the plugin takes to load.
Root = str | os.PathLike[str]

OLDEST, NEWEST = "0.5.20", "1.0.1"

# What the patches' own run-time code imports.
LANDMARKS = ("srt/runtime_context.py", "srt/environ.py", "srt/plugins/__init__.py")


def version(root: Root) -> str | None:
    """None for a checkout that was never built."""
    try:
        with open(os.path.join(root, "sglang/_version.py"), encoding="utf-8", errors="replace") as file:
            rests = file.read().replace('"', "'").split("__version__ = ")[1:]
    except FileNotFoundError:
        return None
    values = (rest.removeprefix("version = ") for rest in rests)
    return next((value.split("'")[1] for value in values if value.startswith("'")), None) or None


def describe(root: Root) -> str:
    number = version(root)
    if number is None:
        return f"SGLang in {root}"
    untested = f" (newer than {NEWEST}, the last one tested)" if _release(number) > _release(NEWEST) else ""
    return f"SGLang {number}{untested}"


def unsupported(root: Root) -> str | None:
    """Why this SGLang is left unpatched, if it is. Forks and later releases are judged by their code."""
    number = version(root) or "dev"
    # A development build is numbered after whichever tag it happens to follow.
    too_old = "dev" not in number and (0, 0, 0) < _release(number) < _release(OLDEST)
    if too_old or not all(os.path.isfile(os.path.join(root, "sglang", path)) for path in LANDMARKS):
        return f"{describe(root)} is not supported (the patches are for {OLDEST} to {NEWEST})"
    return None


def _release(number: str) -> tuple[int, ...]:
    parts = "".join(each if each.isdecimal() else " " for each in number).split()
    return tuple(map(int, parts[:3]))
