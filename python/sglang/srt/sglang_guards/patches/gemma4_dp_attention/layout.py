"""Gemma 4 under DP attention: attention and the towers in one attention group, the rest on all rows."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any


def has_dp_peers() -> bool:
    """False in a draft model that has its attention group to itself."""
    from sglang.srt.runtime_context import get_parallel

    return bool(get_parallel().attn_dp_size > 1 and get_parallel().tp_size > get_parallel().attn_tp_size)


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


def rows_of_all_ranks(own: Any, forward_batch: Any) -> Any:
    from sglang.srt.layers.dp_attention import dp_gather_replicate, get_global_dp_buffer_len

    if own is None or not has_dp_peers():
        return own
    gathered = own.new_empty(get_global_dp_buffer_len(), own.shape[1])
    # The gather may overwrite what it is given.
    dp_gather_replicate(gathered, own.new_empty(own.shape).copy_(own), forward_batch)
    return gathered


def returns_own_rows(forward: Callable[..., Any]) -> Callable[..., Any]:
    """For a layer that gathers all ranks' rows, and has no boundary that takes its own back."""

    @functools.wraps(forward)
    def run(
        layer: Any,
        positions: Any,
        hidden_states: Any,
        per_layer_input: Any,
        forward_batch: Any,
        **kwargs: Any,
    ) -> Any:
        output = forward(layer, positions, hidden_states, per_layer_input, forward_batch, **kwargs)
        if not has_dp_peers():
            return output
        from sglang.srt.layers.dp_attention import dp_scatter

        own = hidden_states.new_empty(hidden_states.shape)
        dp_scatter(own, output[0], forward_batch)
        return own, None

    return run
