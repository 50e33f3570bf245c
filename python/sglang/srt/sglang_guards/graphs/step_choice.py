"""Says whether a step may replay the full graph, on a server that has both kinds."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist


def fits_full_graph(batch: Any, lengths: range, runner: Any, tp_group: Any) -> bool:
    """`lengths` are those at which the full graph holds the right kernel."""
    fits = batch.forward_mode.is_idle() or _is_within(batch, lengths, runner.captured_req_width)
    # The two kinds make the same collectives, but SGLang's own all-reduce reads a peer's input at the address
    # that it had in the same capture. Without this gather, SGLang itself lets DP ranks replay unlike graphs.
    if runner.require_mlp_tp_gather and len(batch.original_global_num_tokens_cpu or ()) > 1:
        vote = torch.tensor([int(fits)], device="cpu")
        dist.all_reduce(vote, dist.ReduceOp.MIN, tp_group.cpu_group)
        return bool(vote.item())
    return bool(fits)


def _is_within(batch: Any, lengths: range, tokens_per_request: int) -> bool:
    longest = int((batch.seq_lens if batch.seq_lens_cpu is None else batch.seq_lens_cpu).max())
    # A verify step's lengths leave out its draft tokens, which a backend may or may not count.
    drafted = tokens_per_request if batch.forward_mode.is_target_verify() else 0
    return longest in lengths and longest + drafted in lengths
