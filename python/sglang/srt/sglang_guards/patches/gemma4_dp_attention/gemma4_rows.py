"""Between a DP rank's own rows and those of all ranks, on which Gemma 4's feed-forward part runs."""

from typing import Any


def has_dp_peers() -> bool:
    """False in a draft model that has its attention group to itself."""
    from sglang.srt.runtime_context import get_parallel

    return bool(get_parallel().attn_dp_size > 1 and get_parallel().tp_size > get_parallel().attn_tp_size)


def rows_of_all_ranks(own: Any, forward_batch: Any) -> Any:
    from sglang.srt.layers.dp_attention import dp_gather_replicate, get_global_dp_buffer_len

    if own is None or not has_dp_peers():
        return own
    gathered = own.new_empty(get_global_dp_buffer_len(), own.shape[1])
    # The gather may overwrite what it is given.
    dp_gather_replicate(gathered, own.new_empty(own.shape).copy_(own), forward_batch)
    return gathered


def own_rows(gathered: Any, forward_batch: Any) -> Any:
    from sglang.srt.layers.dp_attention import dp_scatter, get_local_dp_buffer_len

    if not has_dp_peers():
        return gathered
    own = gathered.new_empty(get_local_dp_buffer_len(), gathered.shape[1])
    dp_scatter(own, gathered, forward_batch)
    return own
