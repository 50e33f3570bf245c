"""The step that cuts a batch into the halves that overlap."""

import copy
from typing import Any

from ...patching.patch import Edit, Fault, Patch
from ...patching.upstream_fixes import has_any


def filter_batch(batch: Any) -> Any:
    if batch.max_seq_len_host is not None:
        # A half does without this hint, since its attention can find the longest request itself.
        batch = copy.copy(batch)
        batch.max_seq_len_host = None


PATCH = Patch(
    name="overlap-verify",
    group="speculation",
    title="Let two-batch overlap split a verify batch that has a length hint",
    reason="With speculation and two-batch overlap, a verify step that fits no graph kills the server.",
    edits=(
        Edit(
            "srt/batch_overlap/two_batch_overlap.py",
            ("TboForwardBatchPreparer.filter_batch",),
            "cls batch start_token_index end_token_index start_seq_index end_seq_index"
            " out_num_token_non_padded out_num_token_non_padded_cpu",
            filter_batch,
            fixed=has_any("'max_seq_len_host'", "dict(..., max_seq_len_host=_)"),
            only_with=("srt/speculative/eagle_utils.py", "batch.max_seq_len_host = ("),
        ),
    ),
    mends=Fault("Field max_seq_len_host has value", raised_in=()),
)
