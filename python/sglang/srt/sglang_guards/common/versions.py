"""Says which SGLang a folder holds, and whether the patches are meant for it."""

from __future__ import annotations

import os

from packaging.version import InvalidVersion, Version

Root = str | os.PathLike[str]

# The one list of supported releases. The tests and the scripts run on each.
RELEASES = ("0.5.20", "0.5.21", "0.5.22", "0.5.23", "1.0.1")
OLDEST, NEWEST = RELEASES[0], RELEASES[-1]

# A build that lacks one of these is too unlike any release to be patched, whatever its number.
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


def is_before_newest(number: str) -> bool:
    return "dev" not in number and (0, 0, 0) < _release(number) < _release(NEWEST)


def unsupported(root: Root) -> str | None:
    """Why this SGLang is left unpatched, if it is. Forks and later releases are judged by their code."""
    number = version(root) or "dev"
    # A development build is numbered after whichever tag it happens to follow.
    too_old = "dev" not in number and (0, 0, 0) < _release(number) < _release(OLDEST)
    if too_old or not all(os.path.isfile(os.path.join(root, "sglang", path)) for path in LANDMARKS):
        return f"{describe(root)} is not supported (the patches are for {OLDEST} to {NEWEST})"
    return None


def _release(number: str) -> tuple[int, ...]:
    """Empty for a fork's own way of numbering."""
    try:
        return Version(number).release
    except InvalidVersion:
        return ()
