"""DeepSeek-V4.1's low-ratio compressor and indexer on a padded prefill."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch
from ...patching.upstream_fixes import has_any

if TYPE_CHECKING:
    import torch
    from sglang.srt.layers.attention.dsa.utils import dsa_use_prefill_cp


def forward_low_ratio_sources(
    self: Any, x: torch.Tensor, q_lora: torch.Tensor | None, positions: torch.Tensor, forward_batch: Any
) -> Any:
    # DP attention pads a prefill to a multiple of attention TP. The pad rows come last and
    # belong to no request, so they must not reach a request's compressor state or index.
    # Context parallelism and metadata that lists every row already account for theirs.
    if forward_batch.forward_mode.is_extend_without_speculative() and not dsa_use_prefill_cp(forward_batch):
        listed = getattr(self.forward_metadata, "low_ratio_pos_i64", None)
        if listed is None or listed.shape[0] != positions.shape[0]:
            prompt_rows = sum(forward_batch.extend_seq_lens_cpu)
            if prompt_rows < positions.shape[0]:
                x, positions = x[:prompt_rows], positions[:prompt_rows]
                q_lora = None if q_lora is None else q_lora[:prompt_rows]


PATCH = Patch(
    name="dsv4-low-ratio-padding",
    group="dsv4",
    models="DeepSeek-V4.1",
    title="Keep pad rows out of DeepSeek-V4.1's low-ratio compressor",
    reason="Low-ratio compress counts pad rows as tokens, so an odd prompt at TP4/DP2 kills the server.",
    cause=(
        "DP attention pads a prefill to a multiple of attention TP. The compressor and the indexer map each"
        " row to a request by the prompts' lengths, which add up to fewer rows than they are given."
    ),
    report="https://github.com/sgl-project/sglang/issues/40424",
    edits=(
        Edit(
            "srt/layers/attention/deepseek_v4_backend.py",
            ("DeepseekV4AttnBackend.forward_low_ratio_sources",),
            "self layer x q_lora positions forward_batch run_compressor run_indexer",
            forward_low_ratio_sources,
            fixed=has_any("_, positions = _, positions[:_]", "positions = positions[:_]"),
            expected_with="low_ratio_sources",
        ),
    ),
    fixed_in="0.5.23",
    mends=Fault(
        "allocated size does not match|device-side assert",
        raised_in=(("srt/layers/attention/dsv4/dsv41_sparse.py", "token_req_indices"),),
        steps=("padded-busy",),
    ),
)
