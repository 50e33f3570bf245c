"""A rank with one row and a share of nine gets its own logits back, and no copy leaves its tensors."""

from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

PEER_ROWS, WIDTH = 2, 8


def copy_rows(target: Any, source: Any, dim: int, offset: Any, count: Any, offsets_source: bool) -> None:
    """As the Triton kernel does, which trusts the count. Here a row that is not there raises."""
    rows = torch.arange(int(count))
    target[rows if offsets_source else rows + offset] = source[rows + offset if offsets_source else rows]


def through_the_head(hidden_states: torch.Tensor, share: int) -> Any:
    """On DP rank 1, with an LM head that changes nothing."""
    from sglang.srt.layers import dp_attention, logits_processor

    def gather(gathered: torch.Tensor, own: torch.Tensor, metadata: Any) -> None:
        copy_rows(gathered, own, 0, metadata.dp_local_start_pos, metadata.dp_local_num_tokens, False)

    metadata = logits_processor.LogitsMetadata(forward_mode=None)
    metadata.global_num_tokens_for_logprob_cpu = [PEER_ROWS, share]
    metadata.global_num_tokens_for_logprob_gpu = torch.tensor([PEER_ROWS, share])
    head, processor = logits_processor.LogitsProcessor, mock.Mock(do_tensor_parallel_all_gather_dp_attn=True)
    with (
        mock.patch.multiple(
            logits_processor,
            get_parallel=lambda: SimpleNamespace(attn_dp_rank=1),
            get_dp_hidden_size=lambda: WIDTH,
            get_dp_dtype=lambda: torch.float32,
            get_dp_device=lambda: "cpu",
            dp_gather_replicate=gather,
        ),
        mock.patch.multiple(
            dp_attention,
            memcpy=copy_rows,
            get_dp_local_info=lambda metadata: (metadata.dp_local_start_pos, metadata.dp_local_num_tokens),
        ),
    ):
        gathered, own = head._gather_dp_attn_hidden_states(processor, hidden_states, metadata)
        return head._scatter_dp_attn_logits(processor, gathered, own, metadata)


def probe(*targets: str) -> None:
    for rows in (1, 9):
        hidden_states = torch.rand(rows, WIDTH)
        assert through_the_head(hidden_states, share=9).tolist() == hidden_states.tolist()
