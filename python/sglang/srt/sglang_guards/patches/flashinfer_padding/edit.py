"""FlashInfer's attention backend, on a batch that has more rows than its plan."""

from ...patching.patch import Fault, Patch
from ..shared.flashinfer_edits import (
    DECODE_START,
    END,
    EXTEND_START,
    ROWS_REFUSED,
    cut_decode_query,
    cut_extend_query,
    method_edits,
    pad_output,
)

_MHA = "srt/layers/attention/flashinfer_backend.py"

PATCH = Patch(
    name="flashinfer-padding",
    group="flashinfer",
    title="Give FlashInfer's attention only the rows that it planned",
    reason="FlashInfer refuses a query with pad rows that it did not plan, which kills the server.",
    edits=(
        *method_edits(
            _MHA,
            "FlashInferAttnBackend.forward_extend",
            "save_kv_cache",
            (cut_extend_query, EXTEND_START),
            (pad_output, END),
        ),
        *method_edits(
            _MHA,
            "FlashInferAttnBackend.forward_decode",
            "save_kv_cache",
            (cut_decode_query, DECODE_START),
            (pad_output, END),
        ),
    ),
    mends=Fault(ROWS_REFUSED, raised_in=((_MHA, "forward_extend"), (_MHA, "forward_decode"))),
)
