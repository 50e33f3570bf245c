"""A rank with one row and a share of nine copies one row to the shared LM head, and one row back."""

from types import SimpleNamespace
from unittest import mock

import torch


def probe(*targets: str) -> None:
    from sglang.srt.layers import logits_processor

    for rows, share in ((1, 9), (9, 9)):
        metadata = mock.Mock(global_num_tokens_for_logprob_cpu=[0, share])
        metadata.dp_local_num_tokens = torch.tensor(share, device="cuda")
        metadata.gathered_buffer = torch.empty(share, 8, device="cuda")
        with mock.patch.multiple(
            logits_processor,
            get_parallel=lambda: SimpleNamespace(attn_dp_rank=1),
            dp_gather_replicate=mock.Mock(),
        ):
            processor = SimpleNamespace(do_tensor_parallel_all_gather_dp_attn=True)
            logits_processor.LogitsProcessor._gather_dp_attn_hidden_states(
                processor, torch.ones(rows, 8, device="cuda"), metadata
            )
        assert int(metadata.dp_local_num_tokens) == rows, "the copy would run past the rank's rows"
