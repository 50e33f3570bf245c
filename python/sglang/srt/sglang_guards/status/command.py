"""The `status` command: what each patch would do to an SGLang, read from its source."""

from __future__ import annotations

import functools
import json
import os
from pathlib import Path
from typing import NamedTuple

from ..common import settings, terminal, versions
from ..common.blocks import Block, Heading, Item, Row, Rows, Tone
from ..patches import PATCHES, selection, setting_errors
from ..patching import source
from ..patching.assessment import Assessment, assess, assess_texts
from ..patching.patch import PatchState
from ..plugin.features import FEATURES
from ..sdpa import status
from . import inventory, unpatched, verification

_TONES: dict[PatchState, Tone] = {PatchState.APPLIED: "good", PatchState.DRIFTED: "bad"}


class PatchStatus(NamedTuple):
    name: str
    state: PatchState
    reason: str
    """Why it is in that state."""
    group: str
    purpose: str
    report: str | None
    disabled: bool


def survey(root: Path) -> list[PatchStatus]:
    return _statuses(assess(root, PATCHES), versions.unsupported(root))


def _statuses(assessments: list[Assessment], refusal: str | None) -> list[PatchStatus]:
    disabled = selection.read().disabled
    return [
        PatchStatus(
            name=each.patch.name,
            state=PatchState.NOT_APPLICABLE if refusal else each.state,
            reason=refusal or each.detail,
            group=each.patch.group,
            purpose=each.patch.reason,
            report=each.patch.report,
            disabled=each.patch.name in disabled,
        )
        for each in assessments
    ]


def run(root: Path, as_json: bool, verify: bool = False) -> int:
    """Gives 1 if a server would lack a patch that is switched on, and 3 if a patch is left unsettled."""
    setting_errors.refuse(os.environ)
    refusal, read = versions.unsupported(root), functools.cache(functools.partial(source.read, root))
    judged = assess_texts(read, [*PATCHES, *FEATURES])
    verdicts = verification.settle(root) if verify and not refusal else {}
    patches = [
        _with_verdict(each, verdicts.get(each.name)) for each in _statuses(judged[: len(PATCHES)], refusal)
    ]
    switched_on = [patch for patch in patches if not patch.disabled]
    names = [] if refusal else inventory.take(read, judged)
    gaps = [f"{refusal}; it runs unpatched"] if refusal else _gaps(root, switched_on, judged[len(PATCHES) :])
    sdpa = status.survey()
    if as_json:
        sglang = {"version": versions.version(root), "path": str(root), "supported": refusal is None}
        listed = [patch._asdict() for patch in patches]
        for entry in listed if verify else ():
            entry["verified"] = entry["name"] in verdicts and verdicts[entry["name"]].state is not None
        fields = {"sglang": sglang, "patches": listed, "sdpa": sdpa, "problems": gaps}
        print(json.dumps(fields | {"names": [*map(_as_json, names)]}, indent=2))
    else:
        table = [Heading(versions.describe(root)), Rows([*map(_row, patches)]), *_sdpa_rules(sdpa)]
        terminal.show([*([] if refusal else table), *_moved(names), *(Heading(gap, "bad") for gap in gaps)])
    if gaps or any(patch.state is PatchState.DRIFTED for patch in switched_on):
        return 1
    return (
        3 if any(each.name in verdicts and verdicts[each.name].state is None for each in switched_on) else 0
    )


def _gaps(root: Path, switched_on: list[PatchStatus], features: list[Assessment]) -> list[str]:
    """What a server would go without, besides the patches that have drifted."""
    if not any(patch.state is PatchState.APPLIED for patch in switched_on):
        return []
    if cause := unpatched.why_not_loaded(root):
        return [f"A server would run unpatched: {cause}"]
    return [f"{each.patch.reason}: {each.detail}" for each in features if each.state is PatchState.DRIFTED]


def _as_json(entry: inventory.Entry) -> dict[str, object]:
    return {"places": entry.name.places, "used_by": entry.owners, "moved": entry.has_moved}


def _moved(names: list[inventory.Entry]) -> list[Block]:
    items = [Item(f"{each.name}, used by {', '.join(each.owners)}") for each in names if each.has_moved]
    return [Heading("Names that have moved", "warning"), *items] if items else []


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
