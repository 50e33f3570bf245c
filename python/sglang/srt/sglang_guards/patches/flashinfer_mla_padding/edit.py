"""FlashInfer's MLA backend, on a batch that has more rows than its plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Fault, Patch, after, before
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

if TYPE_CHECKING:
    import torch

_MLA = "srt/layers/attention/flashinfer_mla_backend.py"


def cut_rope(q_rope: torch.Tensor | None, pad_rows: int) -> None:
    if pad_rows and q_rope is not None:
        q_rope = q_rope[:-pad_rows]


def pad_output_and_lse(o: Any, pad_rows: int) -> None:
    if pad_rows and isinstance(o, tuple):
        o = tuple(torch.cat([part, part.new_zeros(pad_rows, *part.shape[1:])]) for part in o)
    elif pad_rows:
        o = torch.nn.functional.pad(o, (0, 0, 0, 0, 0, pad_rows))


PATCH = Patch(
    name="flashinfer-mla-padding",
    group="flashinfer",
    title="Give FlashInfer's MLA only the rows that it planned",
    reason="FlashInfer refuses an MLA query with pad rows that it did not plan, which kills the server.",
    report="https://github.com/sgl-project/sglang/pull/35876",
    edits=(
        *method_edits(
            _MLA,
            "FlashInferMhaChunkKVRunner.forward",
            "",
            (cut_extend_query, EXTEND_START),
            (pad_output_and_lse, before("return o")),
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
            (cut_decode_query, DECODE_START),
            (cut_rope, DECODE_START),
            (pad_output_and_lse, after("o = _.run(...)")),
        ),
    ),
    mends=Fault(
        ROWS_REFUSED, raised_in=((_MLA, "forward"), (_MLA, "forward_extend"), (_MLA, "forward_decode"))
    ),
)
