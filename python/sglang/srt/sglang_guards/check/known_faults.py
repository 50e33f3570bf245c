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
from ..patching.patch import State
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
        "1.0.1",
        "in a draft model: some ranks replay a graph",
        "srt/speculative/eagle_worker_v2.py",
        r"draft_input\.dsa_topk_indices is None\s+\):\s+can_run_decode_cuda_graph = False",
    ),
)


def mending_release(fault: Finding, root: Path) -> str | None:
    for fix in _FIXES:
        if fix.symptom in fault.message and re.search(fix.flaw, source.read(root, fix.path) or ""):
            return fix.release
    return None


def mending_patch(root: Path, frames: Sequence[tuple[str, str]], message: str = "") -> str | None:
    """The patch that would mend a fault with this stack: (path under `sglang/`, function), inner first."""
    if versions.unsupported(root):
        return None
    by_target = {}
    for each in assess(root, PATCHES):
        # A fault past upstream's early-out means that `--regress` took it out, and then the patch applies.
        regressible = each.patch.name in regress.PATCH_NAMES.values()
        for step in each.edits:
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
