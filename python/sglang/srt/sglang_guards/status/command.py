"""The `status` command: what each patch would do to an SGLang, read from its source."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple

from ..common import settings, terminal, versions
from ..common.blocks import Block, Heading, Item, Row, Rows, Tone
from ..patches import PATCHES, selection, setting_errors
from ..patching.assessment import assess
from ..patching.patch import State
from ..sdpa import status
from . import verification

_TONES: dict[State, Tone] = {State.APPLIED: "good", State.DRIFTED: "bad"}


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


def run(root: Path, as_json: bool, verify: bool = False) -> int:
    """Prints the survey. Of the patches switched on, one that has drifted gives 1, and one unsettled 3."""
    setting_errors.refuse(os.environ)
    patches = survey(root)
    refusal = versions.unsupported(root)
    verdicts = verification.settle(root) if verify and not refusal else {}
    patches = [_with_verdict(patch, verdicts.get(patch.name)) for patch in patches]
    sdpa = status.survey()
    if as_json:
        sglang = {"version": versions.version(root), "path": str(root), "supported": refusal is None}
        listed = [patch._asdict() for patch in patches]
        for entry in listed if verify else ():
            entry["verified"] = entry["name"] in verdicts and verdicts[entry["name"]].state is not None
        print(json.dumps({"sglang": sglang, "patches": listed, "sdpa": sdpa}, indent=2))
    elif refusal:
        terminal.show([Heading(f"{refusal}; it runs unpatched", "warning")])
    else:
        terminal.show([Heading(versions.describe(root)), Rows([*map(_row, patches)]), *_sdpa_rules(sdpa)])
    switched_on = [patch for patch in patches if not patch.disabled]
    if any(patch.state is State.DRIFTED for patch in switched_on):
        return 1
    return 3 * any(patch.name in verdicts and verdicts[patch.name].state is None for patch in switched_on)


def _with_verdict(patch: PatchStatus, verdict: verification.Verdict | None) -> PatchStatus:
    if verdict is None:
        return patch
    state = verdict.state or patch.state
    read = patch.reason if state is patch.state else f"its source reads as {patch.state} ({patch.reason})"
    return patch._replace(state=state, reason=f"{read}; {verdict.evidence}")


def _row(patch: PatchStatus) -> Row:
    state, reason = patch.state.value, patch.reason
    if patch.disabled:
        state, reason = "switched off", f"by {settings.DISABLE}; otherwise {state}"
    tone = "warning" if patch.disabled else _TONES.get(patch.state, "plain")
    return Row(patch.name, [f"{state}: {reason}", patch.purpose], tone)


def _sdpa_rules(survey: dict[str, list[str]]) -> list[Block]:
    lines = filter(None, status.render(survey).splitlines())
    return [Item(line) if line.startswith(" ") else Heading(line) for line in lines]
