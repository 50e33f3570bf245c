"""The two methods of DSA's backend that choose its kernel, and that still know the batch."""

from collections.abc import Callable
from typing import Any

from ...patching.patch import Edit, Place
from ...patching.source import Function


def in_extend_and_decode(
    code: Callable[..., Any], place: Place, fixed: Callable[[Function], object] | None = None
) -> tuple[Edit, ...]:
    return tuple(
        Edit(
            "srt/layers/attention/dsa_backend.py",
            (f"DeepseekSparseAttnBackend.{method}",),
            "self q k v layer forward_batch save_kv_cache q_rope k_rope topk_indices cos_sin_cache is_neox"
            " llama_4_scaling attn_sink asm_q8?",
            code,
            fixed=fixed,
            at=place,
        )
        for method in ("forward_extend", "forward_decode")
    )
