"""DP attention's pad rows, which a kernel leaves unwritten and later layers read."""

from typing import Any

import torch


def zero_pad_rows(output: torch.Tensor, forward_batch: Any, written_rows: int | None = None) -> torch.Tensor:
    """In place. By default, the kernel has written the requests' rows."""
    if written_rows is None:
        written_rows = forward_batch._original_num_tokens
    # An output of another length is not the whole batch's.
    if written_rows and written_rows < len(output) == len(forward_batch.input_ids):
        output[written_rows:] = 0
    return output
