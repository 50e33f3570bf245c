"""DP attention's pad rows, which FlashInfer refuses as it did not plan them."""

from typing import Any

import torch


def extend_pad_rows(q: torch.Tensor, forward_batch: Any) -> int:
    """How many of the query's last rows the plan of an extend leaves out."""
    if forward_batch._original_num_tokens is None:
        return 0
    planned_rows: int
    if forward_batch.forward_mode.is_target_verify():
        planned_rows = forward_batch.batch_size * forward_batch.spec_info.num_tokens_per_req
    elif forward_batch.needs_forward_metadata_init():
        planned_rows = sum(forward_batch.extend_seq_lens_cpu)
    else:
        # A draft model plans before its batch is padded.
        planned_rows = forward_batch._original_num_tokens
    return max(q.shape[0] - planned_rows, 0)


def decode_pad_rows(q: torch.Tensor, forward_batch: Any) -> int:
    """The same for a decode, where only a draft model plans ahead of the padding."""
    real_rows: int | None = forward_batch._original_num_tokens
    if not real_rows or forward_batch.needs_forward_metadata_init():
        return 0
    return max(q.shape[0] - real_rows, 0)


def restore_pad_rows(output: Any, pad_rows: int) -> Any:
    """Appends them as zeros, to an output or to an output and its LSE."""
    if not pad_rows:
        return output
    if isinstance(output, tuple):
        return tuple(torch.cat([each, each.new_zeros(pad_rows, *each.shape[1:])]) for each in output)
    return torch.nn.functional.pad(output, (0, 0, 0, 0, 0, pad_rows))
