"""Which of a draft model's tokens are accepted. There are no logits to decide that, so it goes by turns."""

import itertools
from typing import Any

import torch

from ..tensors import storage

_steps = itertools.count()


def verify(predicts: Any, accept_index: Any, accept_token_num: Any, *_: Any, **__: Any) -> None:
    """Every other step rejects all drafts. In the others, a batch's requests accept unequal numbers of them.

    The ranks of an attention-TP group verify the same steps, so they agree.
    """
    requests, longest = accept_index.shape
    step, place = next(_steps), torch.arange(longest, device=accept_index.device)
    request = torch.arange(requests, device=accept_index.device)
    accepted = (longest - 1 - request - step // 2) % longest * (step % 2)
    nodes = predicts.numel() // max(requests, 1)
    # A tree has more nodes than a path. Taking its last ones leaves gaps, which SGLang has to close.
    path = request[:, None] * nodes + place + (place > 0) * (nodes - longest)
    predicts.zero_()
    accept_token_num.copy_(accepted)
    accept_index.copy_(path.where(place <= accepted[:, None], -1))
    for tensor in (predicts, accept_token_num, accept_index):
        storage.mark(tensor, storage.Contents.REAL)
