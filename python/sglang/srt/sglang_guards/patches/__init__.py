"""Every patch, in the order in which they are applied.

To add one, make a folder with its name and list it here. The folder holds:

- `edit.py`, with its `PATCH`. Every serving process imports this, so it imports no torch.
- `probe.py`, whose `probe(*targets)` fails without the patch. Of ours, it may import only `shared/`.
- any code that the edit calls at run time. A branch takes along whatever the edit imports.
"""

import importlib

from ..patching.patch import Patch

_FOLDERS = (
    "mhc_sinkhorn",
    "mhc_pre_post",
    "mhc_combine",
    "mhc_stats",
    "mhc_boundary",
    "mhc_gated_residual",
    "dsv4_low_ratio_padding",
    "dsv4_engram_idle",
    "eager_idle_step",
    "idle_warmup",
    "sdpa_policy",
    "decode_graph",
    "moe_padded_idle",
    "moe_mxfp4_empty",
    "moe_fine_blocks",
    "nemotron_padded_idle",
    "verify_padding",
    "hybrid_empty_verify",
    "dsa_draft_padding",
    "overlap_verify",
    "flashinfer_padding",
    "flashinfer_mla_padding",
    "logits_copy_bounds",
    "kpool_graph_padding",
    "attention_pad_rows",
    "dsa_draft_lengths",
    "dsa_idle_draft",
    "dsv4_empty_step",
    "hybrid_decode_padding",
    "draft_graph_vote",
    "recompute_rank",
    "dsa_fa3_padding",
    "dsa_flashmla_padding",
    "triton_draft_padding",
    "glm_tower_ranks",
    "routed_experts_rows",
    "dsv4_overlap_copies",
    "dsv4_unused_halves",
    "draft_token_counts",
    "prefill_graph_vote",
    "gemma4_dp_attention",
)

PATCHES: tuple[Patch, ...] = tuple(
    importlib.import_module(f".{name}.edit", __name__).PATCH for name in _FOLDERS
)
