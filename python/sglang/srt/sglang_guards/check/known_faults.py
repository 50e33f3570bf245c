"""Names the patch or the release that mends a fault. Finding the fault does not depend on this."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..common import versions
from ..launch import regress
from ..patches import PATCHES
from ..patching import source
from ..patching.assessment import assess
from ..patching.patch import Fault, State
from .report.record import Finding


class Fix(NamedTuple):
    release: str
    symptom: str
    """In the finding's message."""
    path: str
    flaw: str
    """A pattern that this file has for as long as it has the fault."""


_FIXES = (
    # https://github.com/sgl-project/sglang/pull/34535
    Fix(
        "0.5.21",
        "extend-idle conversion expects an empty rank",
        "srt/model_executor/forward_batch_info.py",
        r"if hybrid_ssm or self\.seq_lens",
    ),
    # https://github.com/sgl-project/sglang/issues/32527
    Fix(
        "0.5.21",
        "in a draft model: some ranks replay a graph",
        "srt/speculative/eagle_draft_cuda_graph_runner.py",
        # The fix adds a vote of all ranks on the draft's graph to this condition.
        r"and forward_batch\.can_run_decode_cuda_graph\s+\)",
    ),
)


def mending_release(fault: Finding, root: Path) -> str | None:
    for fix in _FIXES:
        if fix.symptom in fault.message and re.search(fix.flaw, source.read(root, fix.path) or ""):
            return fix.release
    return None


def mending_patch(
    root: Path,
    frames: Sequence[tuple[str, str]],
    message: str,
    shapes: Sequence[str],
    regressed: str | None = None,
) -> str | None:
    """The patch that applies to this SGLang and is known to mend this very fault.

    `frames` are (path under `sglang/`, function), inner first, and `shapes` those of the step that failed.
    """
    if versions.unsupported(root):
        return None
    for each in assess(root, PATCHES):
        # Once `--regress` has taken upstream's early-out away, the patch applies.
        applies = (
            (State.APPLIED, State.FIXED_UPSTREAM)
            if each.patch.name == regress.PATCH_NAMES.get(regressed or "")
            else (State.APPLIED,)
        )
        edited = {
            (judged.edit.path, judged.target.node.name)
            for judged in each.edits
            if judged.target and judged.state in applies
        }
        if edited and (fault := each.patch.mends) and _is(fault, edited, frames, message, shapes):
            return each.patch.name
    return None


def _is(
    fault: Fault,
    edited: set[tuple[str, str]],
    frames: Sequence[tuple[str, str]],
    message: str,
    shapes: Sequence[str],
) -> bool:
    places = {*frames} & edited if fault.raised_in is None else {*frames[:1]} & {*fault.raised_in}
    if not fault.fits_callers([path for path, _ in frames]):
        return False
    in_step = not fault.steps or not {*fault.steps}.isdisjoint(shapes)
    return bool(places or fault.raised_in == ()) and in_step and re.search(fault.error, message) is not None
