"""Every patch, in the order in which they are applied. Each is a folder, whose `edit.py` imports no torch."""

import importlib

from ..patching.patch import Patch
from .flashinfer_padding.edit import MLA_PATCH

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
)

PATCHES: tuple[Patch, ...] = (
    *(importlib.import_module(f".{name}.edit", __name__).PATCH for name in _FOLDERS),
    MLA_PATCH,
)
