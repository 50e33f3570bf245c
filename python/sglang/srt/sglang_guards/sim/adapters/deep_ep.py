"""DeepEP. Routing is not computed, so it takes the two extremes.

Every token visits every rank, but with fewer tokens than ranks each stays at home and idle ranks get none.
"""

from typing import Any

import torch
import torch.distributed as dist

from ...gpus import Gpu
from ...trace import collectives
from .. import gaps, memory
from ..standins import provide

_FP8_GROUP = 128


def _nothing(*args: Any, **kwargs: Any) -> None: ...


_DONE = gaps.Facts(current_stream_wait=_nothing)


class Config:
    def __init__(self, num_sms: int = 20, *args: Any, **options: Any) -> None:
        self.num_sms = num_sms

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, ranks: int) -> int:
        return 1 << 20

    get_rdma_buffer_size_hint = get_nvl_buffer_size_hint


class Buffer:
    num_sms = 20
    get_dispatch_config = get_combine_config = staticmethod(lambda ranks: Config())
    get_low_latency_rdma_size_hint = staticmethod(lambda *args, **options: 1 << 20)
    capture = staticmethod(lambda: _DONE)
    set_num_sms = clean_low_latency_buffer = staticmethod(_nothing)

    def __init__(self, group: Any, *sizes: int, low_latency_mode: bool = False, **options: Any) -> None:
        self.group, self.low_latency_mode = group, low_latency_mode
        self.rank, self.group_size = dist.get_rank(group), dist.get_world_size(group)

    def get_dispatch_layout(self, topk_idx: torch.Tensor, experts: int, **options: Any) -> Any:
        per_rank, per_expert = (
            memory.made_up(topk_idx, n, dtype=torch.int32) for n in (self.group_size, experts)
        )
        goes_to = memory.made_up(topk_idx, len(topk_idx), self.group_size, dtype=torch.bool)
        return per_rank, None, per_expert, goes_to, _DONE

    def dispatch(
        self,
        x: Any,
        topk_idx: Any,
        topk_weights: Any,
        num_tokens_per_expert: Any,
        expert_alignment: int = 1,
        **_: Any,
    ) -> Any:
        total = torch.tensor(len(topk_idx), device="cpu")
        dist.all_reduce(total, group=self.group)
        tokens = int(total) if total >= self.group_size else len(topk_idx)

        def received(sent: torch.Tensor) -> torch.Tensor:
            return memory.made_up(sent, tokens, *sent.shape[1:])

        counts = [0] * (len(num_tokens_per_expert) // self.group_size)
        counts[0] = tokens + -tokens % expert_alignment
        values = tuple(map(received, x)) if isinstance(x, tuple) else received(x)
        return values, received(topk_idx), received(topk_weights), counts, (len(topk_idx),), _DONE

    def combine(self, x: torch.Tensor, handle: tuple[int], **options: Any) -> Any:
        return memory.made_up(x, *handle, x.shape[1]), None, _DONE

    def low_latency_dispatch(
        self, x: Any, topk_idx: Any, most_tokens: int, experts: int, use_fp8: bool = True, **options: Any
    ) -> Any:
        if len(x) > most_tokens:
            raise gaps.DeviceError(
                f"DeepEP's buffer holds {most_tokens} tokens a rank, and was given {len(x)}"
            )
        local, rows, width = experts // self.group_size, most_tokens * self.group_size, x.shape[1]
        values: Any = memory.made_up(x, local, rows, width, dtype=torch.float8_e4m3fn if use_fp8 else x.dtype)
        if use_fp8:
            per_word, dtype = (4, torch.int32) if options.get("use_ue8m0") else (1, torch.float32)
            values = values, memory.made_up(x, local, width // _FP8_GROUP // per_word, rows, dtype=dtype).mT
        return values, memory.made_up(x, local, dtype=torch.int32), (len(x),), _DONE, _nothing

    def low_latency_combine(self, x: torch.Tensor, topk_idx: torch.Tensor, **options: Any) -> Any:
        return memory.made_up(x, len(topk_idx), x.shape[-1]), _DONE, _nothing


def install(gpu: Gpu) -> None:
    collectives.watch_deep_ep(Buffer)
    provide("deep_ep.Buffer", Buffer)
    provide("deep_ep.Config", Config)
