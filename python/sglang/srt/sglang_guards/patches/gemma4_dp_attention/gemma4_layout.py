"""Builds Gemma 4's attention and towers within one attention group."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .gemma4_rows import has_dp_peers


def _refuse_other_layouts() -> None:
    """The model would run with these, and add up the rows of different requests."""
    from sglang.srt.layers.moe.utils import get_moe_a2a_backend
    from sglang.srt.runtime_context import get_lora, get_parallel

    for flag, is_set in {
        "--moe-a2a-backend": not get_moe_a2a_backend().is_none(),
        "--moe-dense-tp-size": get_parallel().moe_dense_tp_size not in (None, get_parallel().tp_size),
        "--enable-dp-lm-head": get_parallel().enable_dp_lm_head,
        "--enable-lora": get_lora().enable_lora,
    }.items():
        if is_set:
            raise ValueError(f"Gemma 4 does not support {flag} together with DP attention")


def split_within_attention_group(init: Callable[..., None]) -> Callable[..., None]:
    """For the constructor of a module that sees only its own DP rank's requests."""

    @functools.wraps(init)
    def build(module: Any, *args: Any, **kwargs: Any) -> None:
        if not has_dp_peers():
            return init(module, *args, **kwargs)
        from sglang.srt.distributed.parallel_state import patch_tensor_parallel_group
        from sglang.srt.layers.linear import RowParallelLinear
        from sglang.srt.runtime_context import get_parallel

        _refuse_other_layouts()
        options = {"owns_attention"} & inspect.signature(patch_tensor_parallel_group).parameters.keys()
        with patch_tensor_parallel_group(get_parallel().attn_tp_group, **dict.fromkeys(options, True)):
            init(module, *args, **kwargs)
        for linear in module.modules():
            if isinstance(linear, RowParallelLinear):
                linear.use_dp_attention_reduce = True

    return build
