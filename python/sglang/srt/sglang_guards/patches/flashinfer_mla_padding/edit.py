"""FlashInfer's MLA backend, on a batch that has more rows than its plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Fault, Patch, after, before
from ..shared.flashinfer_edits import END, EXTEND_START, ROWS_REFUSED, cut_extend_query, method_edits
from ..shared.padding_edits import pad_output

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
    # A draft model plans before DP attention pads its batch.
    real_rows = forward_batch._original_num_tokens
    planned_early = real_rows and not forward_batch.needs_forward_metadata_init()
    pad_rows = max(q_nope.shape[0] - real_rows, 0) if planned_early else 0
    if pad_rows:
        q_nope, q_rope = q_nope[:-pad_rows], q_rope[:-pad_rows]


def pad_output_and_lse(o: Any, pad_rows: int) -> None:
    if pad_rows and isinstance(o, tuple):
        o = tuple(torch.cat([t, t.new_zeros(pad_rows, *t.shape[1:])]) for t in o)
    elif pad_rows:
        o = torch.nn.functional.pad(o, (0, 0, 0, 0, 0, pad_rows))


PATCH = Patch(
    name="flashinfer-mla-padding",
    group="flashinfer",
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
            (cut_decode_query, before("o = q_nope.new_empty(_)")),
            (pad_output_and_lse, after("o = _.run(...)")),
        ),
    ),
    mends=Fault(
        ROWS_REFUSED, raised_in=((_MLA, "forward"), (_MLA, "forward_extend"), (_MLA, "forward_decode"))
    ),
)
