"""Several ranks in one process, each on a thread, whose collectives compute on CPU tensors."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch


class Ranks:
    """TP4/DP2. It stands for `get_parallel()` and for the TP group, and answers for the thread's rank."""

    world_size = tp_size = 4
    attn_tp_size = attn_dp_size = 2
    attn_cp_size, attn_cp_rank = 1, 0

    def __init__(self) -> None:
        self.own = threading.local()
        self.tp_group = self
        self._meeting = threading.Barrier(self.world_size, timeout=60)
        self._offers: dict[int, torch.Tensor] = {}

    rank_in_group = property(lambda self: self.own.rank)
    attn_dp_rank = property(lambda self: self.own.rank // self.attn_tp_size)
    attn_tp_rank = property(lambda self: self.own.rank % self.attn_tp_size)

    def run(self, work: Callable[[], None]) -> None:
        """On every rank. Raises the error that stopped the others."""

        def as_rank(rank: int) -> None:
            self.own.rank = rank
            try:
                work()
            except Exception:
                self._meeting.abort()
                raise

        with ThreadPoolExecutor(self.world_size) as pool:
            ranks = [pool.submit(as_rank, rank) for rank in range(self.world_size)]
        errors = [error for rank in ranks if (error := rank.exception())]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))

    def exchange(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        self._offers[self.own.rank] = tensor.clone()
        self._meeting.wait()
        offers = [self._offers[rank] for rank in range(self.world_size)]
        self._meeting.wait()
        return offers

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.stack(self.exchange(tensor)).sum(0)

    def all_gather_into_tensor(self, output: torch.Tensor, tensor: torch.Tensor) -> None:
        output.copy_(torch.cat(self.exchange(tensor)).view_as(output))

    def all_gatherv(self, tensor: torch.Tensor, sizes: list[int], output: torch.Tensor) -> None:
        assert len(tensor) == sizes[self.own.rank]
        self.all_gather_into_tensor(output, tensor)

    def reduce_scatterv(self, tensor: torch.Tensor, output: torch.Tensor, sizes: list[int]) -> None:
        output.copy_(torch.split(self.all_reduce(tensor), sizes)[self.own.rank])

    def in_dp_attention(self) -> dict[str, Any]:
        """What to replace in SGLang's `dp_attention`, so that its own gather and scatter run on these."""

        def memcpy(target: Any, source: Any, dim: int, start: Any, rows: Any, from_start: bool) -> None:
            share, top = slice(int(start), int(start + rows)), slice(int(rows))
            target[top if from_start else share] = source[share if from_start else top]

        return {
            "memcpy": memcpy,
            "tensor_model_parallel_all_reduce": self.all_reduce,
            "get_parallel": lambda: self,
            "get_tp_group": lambda: self,
            "get_attention_dp_rank": lambda: self.attn_dp_rank,
            "get_attn_tensor_model_parallel_rank": lambda: self.attn_tp_rank,
            "dp_gather_slot": lambda: self.attn_dp_rank,
            "dp_gather_width": lambda: self.attn_dp_size,
        }
