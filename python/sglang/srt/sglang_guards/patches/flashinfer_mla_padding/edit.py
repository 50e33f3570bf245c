"""FlashInfer's MLA backend, on a batch that has more rows than its plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Fault, Patch, after, before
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

_MLA = "srt/layers/attention/flashinfer_mla_backend.py"


def cut_rope(q_rope: torch.Tensor | None, pad_rows: int) -> None:
    if pad_rows and q_rope is not None:
        q_rope = q_rope[:-pad_rows]


def cut_chunk_query(q: torch.Tensor, forward_batch: Any) -> None:
    # Only a prefill comes here, and its plan has the prompts' rows.
    pad_rows = max(q.shape[0] - sum(forward_batch.extend_seq_lens_cpu), 0)
    if pad_rows:
        q = q[:-pad_rows]


def cut_decode_query(q_nope: torch.Tensor, q_rope: torch.Tensor, forward_batch: Any) -> None:
    from ..shared.flashinfer_rows import decode_pad_rows

    if pad_rows := decode_pad_rows(q_nope, forward_batch):
        q_nope, q_rope = q_nope[:-pad_rows], q_rope[:-pad_rows]


PATCH = Patch(
    name="flashinfer-mla-padding",
    group="flashinfer",
    models="DeepSeek-V3 on FlashInfer",
    title="Give FlashInfer's MLA only the rows that it planned",
    reason="FlashInfer refuses an MLA query with pad rows that it did not plan, which kills the server.",
    cause=(
        "The wrappers are planned for the requests' rows. DP attention pads the query beyond them: to a"
        " multiple of attention TP, or in a draft step after the plan is made. The backend passes on the"
        " whole query."
    ),
    report="https://github.com/sgl-project/sglang/pull/35876",
    edits=(
        *method_edits(
            _MLA,
            "FlashInferMhaChunkKVRunner.forward",
            "",
            (cut_chunk_query, EXTEND_START),
            (pad_output, before("return o")),
        ),
        *method_edits(
            _MLA,
            "FlashInferMLAAttnBackend.forward_extend",
            "save_kv_cache q_rope k_rope",
            (cut_extend_query, EXTEND_START),
            (cut_rope, EXTEND_START),
            (pad_output, END),
        ),
        *method_edits(
            _MLA,
            "FlashInferMLAAttnBackend.forward_decode",
            "save_kv_cache q_rope k_rope",
            (cut_decode_query, before("o = q_nope.new_empty(_)")),
            (pad_output, after("o = _.run(...)")),
        ),
    ),
    mends=Fault(
        ROWS_REFUSED, raised_in=((_MLA, "forward"), (_MLA, "forward_extend"), (_MLA, "forward_decode"))
    ),
)
