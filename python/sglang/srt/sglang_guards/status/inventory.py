"""Every name of SGLang's that a patch, the plugin or the check rests on, and which of them have moved."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..inventory import uses
from ..inventory.definitions import Definitions
from ..inventory.name import Name
from ..patching import names
from ..patching.assessment import Assessment
from ..patching.patch import PatchState

_PACKAGE = Path(__file__).parents[1]
# What runs inside a server that is being checked.
_CHECK_FOLDERS = ("launch/hooks", "sim", "trace")


class Entry(NamedTuple):
    name: Name
    owners: list[str]
    """Patches, the plugin's features, and the check's hooks by their files."""
    has_moved: bool


def take(read: Callable[[str], str | None], assessments: Iterable[Assessment]) -> list[Entry]:
    """`read` gives the text of a file under `sglang/`."""
    owners: dict[Name, list[str]] = collections.defaultdict(list)
    for owner, used in (*((each.patch.name, set(_of_patch(each))) for each in assessments), *_of_check()):
        for name in used:
            owners[name].append(owner)
    moved = set(Definitions(read).missing(owners))
    return [Entry(name, owners[name], name in moved) for name in sorted(owners)]


def _of_patch(assessment: Assessment) -> Iterator[Name]:
    """An edit that this SGLang does not need rests on nothing."""
    for judged in (
        each for each in assessment.edits if each.state in (PatchState.APPLIED, PatchState.DRIFTED)
    ):
        edit, target = judged.edit, judged.target
        yield Name.at(*(f"{edit.module}:{name}" for name in ([target.name] if target else edit.names)))
        if target:
            yield from names.used_by(assessment.patch, edit, target.name)


def files_of_check() -> list[Path]:
    """Those that touch SGLang's objects."""
    files = (file for folder in _CHECK_FOLDERS for file in sorted((_PACKAGE / folder).rglob("*.py")))
    signs = (b"inventory import hooked", b"from sglang.")
    return [file for file in files if any(sign in file.read_bytes() for sign in signs)]


@functools.cache
def _of_check() -> list[tuple[str, set[Name]]]:
    owners = (file.relative_to(_PACKAGE).with_suffix("").as_posix() for file in files_of_check())
    used = (set(uses.in_module(file).names) for file in files_of_check())
    return list(zip(owners, used, strict=True))
