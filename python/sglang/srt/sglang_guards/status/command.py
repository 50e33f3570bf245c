"""The `status` command: what each patch would do to an SGLang, read from its source."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..common import versions
from ..launch import regress
from ..patches import PATCHES, selection, setting_errors
from ..patching.assessment import assess
from ..patching.patch import State
from ..sdpa import status


class PatchStatus(NamedTuple):
    name: str
    state: State
    reason: str
    """Why it is in that state."""
    group: str
    purpose: str
    report: str | None
    disabled: bool


def survey(root: Path) -> list[PatchStatus]:
    disabled = selection.read().disabled
    refusal = versions.unsupported(root)
    return [
        PatchStatus(
            name=each.patch.name,
            state=State.NOT_APPLICABLE if refusal else each.state,
            reason=refusal or each.detail,
            group=each.patch.group,
            purpose=each.patch.reason,
            report=each.patch.report,
            disabled=each.patch.name in disabled,
        )
        for each in assess(root, PATCHES)
    ]


def run(root: Path, as_json: bool) -> int:
    """Prints the survey. Returns 1 if a patch that is switched on has drifted, else 0."""
    setting_errors.refuse(os.environ)
    patches = survey(root)
    refusal = versions.unsupported(root)
    sdpa = status.survey()
    if as_json:
        sglang = {"version": versions.version(root), "path": str(root), "supported": refusal is None}
        listed = [patch._asdict() for patch in patches]
        print(json.dumps({"sglang": sglang, "patches": listed, "sdpa": sdpa}, indent=2))
    elif refusal:
        print(f"{refusal}; it runs unpatched")
    else:
        print(versions.describe(root))
        width = max(len(patch.name) for patch in patches)
        for patch in patches:
            state, reason = patch.state.value, patch.reason
            if patch.disabled:
                state, reason = "switched off", f"by {selection.DISABLE}; otherwise {state}"
            print(f"\n{patch.name:{width}}  {state}: {reason}\n{'':{width}}  {patch.purpose}")
        print(status.render(sdpa))
    return int(any(patch.state is State.DRIFTED and not patch.disabled for patch in patches))


def mending(root: Path, frames: Sequence[tuple[str, str]], message: str = "") -> str | None:
    """The patch that would mend a fault with this stack: (path under `sglang/`, function), inner first."""
    if versions.unsupported(root):
        return None
    by_target = {}
    for each in assess(root, PATCHES):
        # A fault past upstream's early-out means that `--regress` took it out, and then the patch applies.
        regressible = each.patch.name in regress.PATCH_NAMES.values()
        for step in each.steps:
            needed = step.state is State.APPLIED or (regressible and step.state is State.FIXED_UPSTREAM)
            if not needed or step.target is None:
                continue
            if each.patch.symptom and each.patch.symptom in message:
                return each.patch.name
            if each.patch.raised_in is None:
                by_target[step.edit.path, step.target.node.name] = each.patch.name
            elif frames and tuple(frames[0]) in each.patch.raised_in:
                return each.patch.name
    return next((by_target[path, name] for path, name in frames if (path, name) in by_target), None)
