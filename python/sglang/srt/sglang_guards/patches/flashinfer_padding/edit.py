"""FlashInfer's attention backend, on a batch that has more rows than its plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Fault, Patch, before
from ..shared.flashinfer_edits import (
    END,
    EXTEND_START,
    ROWS_REFUSED,
    cut_extend_query,
    method_edits,
    pad_output,
)

if TYPE_CHECKING:
    import torch

_MHA = "srt/layers/attention/flashinfer_backend.py"


def cut_decode_query(q: torch.Tensor, forward_batch: Any) -> None:
    from ..shared.flashinfer_rows import decode_pad_rows

    if pad_rows := decode_pad_rows(q, forward_batch):
        q = q[:-pad_rows]


PATCH = Patch(
    name="flashinfer-padding",
    group="flashinfer",
    models="Any on FlashInfer",
    title="Give FlashInfer's attention only the rows that it planned",
    reason="FlashInfer refuses a query with pad rows that it did not plan, which kills the server.",
    cause=(
        "The wrappers are planned for the requests' rows. DP attention pads the query beyond them: to a"
        " multiple of attention TP, or in a draft step after the plan is made. The backend passes on the"
        " whole query."
    ),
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
            (cut_decode_query, before("if k is not None: ...")),
            (pad_output, END),
        ),
    ),
    mends=Fault(ROWS_REFUSED, raised_in=((_MHA, "forward_extend"), (_MHA, "forward_decode"))),
)
