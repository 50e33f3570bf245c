"""FlashInfer's two attention backends, on a batch that has more rows than their plan.

Only the query is cut. Keys and values go to the cache whole, as the cache locations are padded too, and
FlashInfer reads no more of them than it planned.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Patch, Place, after, before

if TYPE_CHECKING:
    import torch

_MHA = "srt/layers/attention/flashinfer_backend.py"
_MLA = "srt/layers/attention/flashinfer_mla_backend.py"


def cut_extend_query(q: torch.Tensor, forward_batch: Any) -> None:
    # DP attention appends rows that belong to no request. FlashInfer takes only those that it planned.
    pad_rows = 0
    if forward_batch._original_num_tokens is not None:
        if forward_batch.forward_mode.is_target_verify():
            planned_rows = forward_batch.batch_size * forward_batch.spec_info.num_tokens_per_req
        elif forward_batch.needs_forward_metadata_init():
            planned_rows = sum(forward_batch.extend_seq_lens_cpu)
        else:
            # A draft model plans before its batch is padded.
            planned_rows = forward_batch._original_num_tokens
        pad_rows = max(q.shape[0] - planned_rows, 0)
    if pad_rows:
        q = q[:-pad_rows]


def cut_decode_query(q: torch.Tensor, forward_batch: Any) -> None:
    # A draft model plans before DP attention pads its batch. FlashInfer takes only the rows that it planned.
    pad_rows = 0
    if forward_batch._original_num_tokens and not forward_batch.needs_forward_metadata_init():
        pad_rows = max(q.shape[0] - forward_batch._original_num_tokens, 0)
    if pad_rows:
        q = q[:-pad_rows]


def cut_rope(q_rope: torch.Tensor | None, pad_rows: int) -> None:
    if pad_rows and q_rope is not None:
        q_rope = q_rope[:-pad_rows]


def pad_output(o: torch.Tensor, pad_rows: int) -> None:
    if pad_rows:
        o = torch.nn.functional.pad(o, (0, 0, 0, 0, 0, pad_rows))


def pad_output_and_lse(o: Any, pad_rows: int) -> None:
    if pad_rows and isinstance(o, tuple):
        o = tuple(torch.cat([part, part.new_zeros(pad_rows, *part.shape[1:])]) for part in o)
    elif pad_rows:
        o = torch.nn.functional.pad(o, (0, 0, 0, 0, 0, pad_rows))


def _edits(path: str, name: str, params: str, *changes: tuple[Callable[..., None], Place]) -> list[Edit]:
    params = f"self q k v layer forward_batch {params}"
    return [Edit(path, (name,), params, code, at=place) for code, place in changes]


_EXTEND_START, _DECODE_START = before("logits_soft_cap = _"), before("if k is not None: ...")
_END = before("return o.view(...)")

PATCH = Patch(
    name="flashinfer-padding",
    group="flashinfer",
    title="Give FlashInfer's attention only the rows that it planned",
    reason="FlashInfer refuses a query with pad rows that it did not plan, which kills the server.",
    edits=(
        *_edits(
            _MHA,
            "FlashInferAttnBackend.forward_extend",
            "save_kv_cache",
            (cut_extend_query, _EXTEND_START),
            (pad_output, _END),
        ),
        *_edits(
            _MHA,
            "FlashInferAttnBackend.forward_decode",
            "save_kv_cache",
            (cut_decode_query, _DECODE_START),
            (pad_output, _END),
        ),
    ),
    probe="flashinfer_padding.probe",
    raised_in=((_MHA, "forward_extend"), (_MHA, "forward_decode")),
)

MLA_PATCH = Patch(
    name="flashinfer-mla-padding",
    group="flashinfer",
    title="Give FlashInfer's MLA only the rows that it planned",
    reason="FlashInfer refuses an MLA query with pad rows that it did not plan, which kills the server.",
    report="https://github.com/sgl-project/sglang/pull/35876",
    edits=(
        *_edits(
            _MLA,
            "FlashInferMhaChunkKVRunner.forward",
            "",
            (cut_extend_query, _EXTEND_START),
            (pad_output_and_lse, before("return o")),
        ),
        *_edits(
            _MLA,
            "FlashInferMLAAttnBackend.forward_extend",
            "save_kv_cache q_rope k_rope",
            (cut_extend_query, _EXTEND_START),
            (cut_rope, _EXTEND_START),
            (pad_output, _END),
        ),
        *_edits(
            _MLA,
            "FlashInferMLAAttnBackend.forward_decode",
            "save_kv_cache q_rope k_rope",
            (cut_decode_query, _DECODE_START),
            (cut_rope, _DECODE_START),
            (pad_output_and_lse, after("o = _.run(...)")),
        ),
    ),
    probe="flashinfer_padding.probe",
    raised_in=((_MLA, "forward"), (_MLA, "forward_extend"), (_MLA, "forward_decode")),
)
