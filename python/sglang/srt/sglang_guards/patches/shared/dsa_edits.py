"""The two methods of DSA's backend that choose its kernel, and that still know the batch."""

from collections.abc import Callable
from typing import Any

from ...patching.patch import Edit, Place
from ...patching.source import Function


def in_extend(
    code: Callable[..., Any], place: Place, fixed: Callable[[Function], object] | None = None
) -> Edit:
    return Edit(
        "srt/layers/attention/dsa_backend.py",
        ("DeepseekSparseAttnBackend.forward_extend",),
        "self q k v layer forward_batch save_kv_cache q_rope k_rope topk_indices cos_sin_cache is_neox"
        " llama_4_scaling attn_sink asm_q8?",
        code,
        fixed=fixed,
        at=place,
    )


def in_extend_and_decode(
    code: Callable[..., Any], place: Place, fixed: Callable[[Function], object] | None = None
) -> tuple[Edit, ...]:
    edit = in_extend(code, place, fixed)
    return edit, edit._replace(names=("DeepseekSparseAttnBackend.forward_decode",))
