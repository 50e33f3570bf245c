"""The step that cuts a batch into the halves that overlap."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, after
from ...patching.upstream_fixes import has_any


def pass_on_hint(batch: Any, output_dict: dict[str, Any]) -> None:
    # A bound on the longest request holds for either half.
    output_dict["max_seq_len_host"] = batch.max_seq_len_host


PATCH = Patch(
    name="overlap-verify",
    group="speculation",
    models="Any with a draft",
    title="Let two-batch overlap split a verify batch that has a length hint",
    reason="With speculation and two-batch overlap, a verify step that fits no graph kills the server.",
    cause=(
        "`filter_batch` raises on any field of the batch that has a value and that it does not know how to"
        " split. A verify batch carries `max_seq_len_host`, which it does not know."
    ),
    edits=(
        Edit(
            "srt/batch_overlap/two_batch_overlap.py",
            ("TboForwardBatchPreparer.filter_batch",),
            "cls batch start_token_index end_token_index start_seq_index end_seq_index"
            " out_num_token_non_padded out_num_token_non_padded_cpu",
            pass_on_hint,
            fixed=has_any("'max_seq_len_host'", "dict(..., max_seq_len_host=_)"),
            only_with=("srt/speculative/eagle_utils.py", "batch.max_seq_len_host = ("),
            at=after("output_dict['spec_info'] = _"),
        ),
    ),
    # Where the hint is still worked out, but under another name.
    needed_with=("srt/speculative/eagle_utils.py", "req.seqlen for req in batch.reqs"),
    mends=Fault("Field max_seq_len_host has value", raised_in=()),
)
