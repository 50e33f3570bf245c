"""Names the release that mends a fault which has no patch. Finding the fault does not depend on it."""

import re
from pathlib import Path
from typing import NamedTuple

from ..patching import source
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
