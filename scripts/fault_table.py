"""Writes docs/faults.md from the patches, and from what they make of each supported release's source."""

import re
from pathlib import Path

from sglang_guards.common import releases
from sglang_guards.common.versions import RELEASES
from sglang_guards.patches import PATCHES
from sglang_guards.patching.assessment import assess
from sglang_guards.patching.patch import Fault, Patch, PatchState

PAGE = Path(__file__).parents[1] / "docs/faults.md"
HEAD = """\
# The faults

<!-- Written by scripts/fault_table.py. Change the patches, and run it again. -->

Each row is one [patch](patches.md) and the fault that it mends. The releases are those that need it.
`SGLANG_GUARDS_DISABLE` takes its name or its group. To look up your own log, use [`explain`](explain.md).
`OutOfRange` is the check's word for a stray read or write, which raises nothing on a server.
[Results on hardware](hardware.md) says which faults have been seen on a real GPU.

| Model | Trigger | Error | Releases | Patch (group) |
|---|---|---|---|---|
"""


def wordings(pattern: str) -> list[str]:
    """The plain text of each alternative of a pattern. A group stands for its first alternative."""
    pattern = re.sub(r"(?<!\\)\(([^|()]*)[^()]*(?<!\\)\)\??", r"\1", pattern)
    pattern = re.sub(r"\.\*|\\S\+", "...", pattern)
    return [re.sub(r"\\(.)", r"\1", each.removeprefix("^")) for each in pattern.split("|")]


def error(fault: Fault | None) -> str:
    if fault is None or fault.signs:
        return "None of its own"
    if not fault.error:
        return "Any, in a step with no rows"
    words = wordings(fault.error)
    text = " or ".join(f"`{each}`" for each in words)
    if fault.raised_in and any(re.fullmatch(r"\w+", each) for each in words):
        # An error's type alone tells a reader too little.
        text += " in " + " or ".join(dict.fromkeys(f"`{Path(path).name}`" for path, _ in fault.raised_in))
    return text


def span(needing: list[str]) -> str:
    if len(needing) == len(RELEASES):
        return "all"
    first = RELEASES.index(needing[0])
    if len(needing) > 2 and needing == list(RELEASES[first : first + len(needing)]):
        return f"{needing[0]} to {needing[-1]}"
    return ", ".join(needing)


def row(patch: Patch, needing: list[str]) -> str:
    name = f"[`{patch.name}`]({patch.report})" if patch.report else f"`{patch.name}`"
    shown = "No server is known to reach it" if patch.hardens else error(patch.mends)
    return f"| {patch.models} | {patch.reason} | {shown} | {span(needing)} | {name} ({patch.group}) |\n"


def page() -> str:
    needing: dict[str, list[str]] = {patch.name: [] for patch in PATCHES}
    for release in RELEASES:
        for each in assess(releases.locate(release), PATCHES):
            if each.state is PatchState.APPLIED:
                needing[each.patch.name].append(release)
    ordered = sorted(PATCHES, key=lambda patch: (patch.models.startswith("Any"), patch.models, patch.name))
    return HEAD + "".join(row(patch, needing[patch.name]) for patch in ordered)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
