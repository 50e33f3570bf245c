"""Names the patch or the release that mends a fault. Finding the fault does not depend on this."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..common import versions
from ..launch import regress
from ..patches import PATCHES
from ..patching.assessment import assess
from ..patching.patch import Fault, PatchState


def mending_release(patch: str | None, regressed: str | None = None) -> str | None:
    """The first that no longer needs the patch, unless the check itself took that release's fix out."""
    if patch == regress.PATCH_NAMES.get(regressed or ""):
        return None
    return next((each.fixed_in for each in PATCHES if each.name == patch), None)


def mending_patch(
    root: Path,
    frames: Sequence[tuple[str, str]],
    message: str,
    shapes: Sequence[str],
    regressed: str | None = None,
    signs: Sequence[str] = (),
) -> str | None:
    """The patch that applies to this SGLang and is known to mend this very fault.

    `frames` are (path under `sglang/`, function), inner first, and `shapes` those of the step that failed.
    A fault that the check itself found has no error and no stack, but only `signs`.
    """
    if versions.unsupported(root):
        return None
    for each in assess(root, PATCHES):
        # Once `--regress` has taken upstream's early-out away, the patch applies.
        applies = (
            (PatchState.APPLIED, PatchState.FIXED_UPSTREAM)
            if each.patch.name == regress.PATCH_NAMES.get(regressed or "")
            else (PatchState.APPLIED,)
        )
        edited = {
            (judged.edit.path, judged.target.node.name)
            for judged in each.edits
            if judged.target and judged.state in applies
        }
        fault = each.patch.mends
        if edited and fault and fault.fits_signs(signs) and _is(fault, edited, frames, message, shapes):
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
