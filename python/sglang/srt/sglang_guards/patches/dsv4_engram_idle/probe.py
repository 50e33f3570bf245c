"""Engram hashes a padded idle batch to ids inside its table, and leaves every request's history alone."""

from types import SimpleNamespace

import torch


def probe(*targets: str) -> None:
    from sglang.srt.layers.engram import EngramHasher, EngramLayout
    from sglang.srt.model_executor.forward_batch_info import ForwardMode
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    vocab = {f"t{index}": index for index in range(32)}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel(vocab, "t0")))
    primes = (((11, 13), (17, 19), (23, 29)), ((31, 37), (41, 43), (47, 53)))
    layout = EngramLayout(4, (1, 2), (112, 252), primes, n_heads=2, head_dim=32)
    hasher = EngramHasher(layout, tokenizer, 0, len(vocab))
    hasher.init_history(4, "cpu")
    hasher.history.fill_(7)

    def run(mode: ForwardMode) -> torch.Tensor:
        # SGLang pads with zeros, so pad rows point at request slot 0.
        zeros = torch.zeros(2, dtype=torch.int64)
        batch = SimpleNamespace(
            forward_mode=mode, req_pool_indices=zeros, positions=zeros, out_cache_loc=zeros
        )
        ids: torch.Tensor = hasher(zeros, batch)
        return ids

    idle = run(ForwardMode.IDLE)
    assert bool((hasher.history == 7).all()), "an idle batch changed the history"
    assert int(idle.min()) >= 0 and int(idle.max()) < min(layout.num_embeddings), "an id is outside the table"
    busy = run(ForwardMode.DECODE)
    assert (idle.shape, idle.dtype, idle.device) == (busy.shape, busy.dtype, busy.device)
