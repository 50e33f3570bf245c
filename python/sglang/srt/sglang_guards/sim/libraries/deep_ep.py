"""DeepEP. The sources are csrc/deep_ep.cpp and, for the sizes it is built for, csrc/kernels/launch.cuh.

Its error is the text of the assertion that failed.
"""

import math
import os
from typing import Any

import torch
import torch.distributed as dist

from ...common.imports import after_import
from .. import gaps
from ..memory import card
from ..tensors import storage
from .records import answer, record, require, require_length

_NVLINK_RANKS = 8
_FP8_GROUP, _FP4_GROUP = 128, 16
# As the kernels in SGLang's builds are instantiated. DeepEP's own stop at a top-k of 11 and lack 3584.
_LOW_LATENCY_WIDTHS = (2048, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192)
_LOW_LATENCY_TOP_K = 16
_WORKSPACE_BYTES = 32 << 20
# Beside a token in the normal mode's queues: its origin, and room for 128 routes, weights and scales.
_BYTES_BESIDE_A_TOKEN = 8 + 128 * (8 + 4 + 4)

answer("deep_ep.is_sm90_compiled", True, "csrc/deep_ep.cpp")


@record("deep_ep.get_low_latency_rdma_size_hint", "csrc/config.hpp")
def _low_latency_bytes(most_tokens: int, width: int, ranks: int, experts: int, *_: Any) -> int:
    """Two buffers to send and two to receive, each with a BF16 row and scales for every expert's token."""
    return 4 * experts * most_tokens * (2 * width + 4 * width // _FP8_GROUP)


def install() -> None:
    os.environ["EP_SUPPRESS_NCCL_CHECK"] = "1"
    classes = {"Buffer": _Runtime, "Config": _Config, "EventHandle": _Event, "topk_idx_t": torch.int64}
    after_import("deep_ep._C", lambda module: vars(module).update(classes))
    # Otherwise it would look for the driver and for NCCL.
    after_import("deep_ep._build_info", lambda module: vars(module).update(EXPECTED_CUDA_MAJOR=None))
    after_import("deep_ep.utils.find_pkgs", lambda module: vars(module).update(find_nccl_root=str))
    after_import("deep_ep.buffers.legacy", _pass_the_group_on)


def _pass_the_group_on(module: Any) -> None:
    start = module.Buffer.__init__

    def start_with_group(buffer: Any, *args: Any, **kwargs: Any) -> None:
        start(buffer, *args, **kwargs)
        buffer.runtime.group = buffer.group

    module.Buffer.__init__ = start_with_group


def _nothing(*args: Any) -> None: ...


class _Event:
    current_stream_wait = _nothing


class _Config:
    """Each pair of multiprocessors is a channel, with a queue for each peer."""

    def __init__(
        self,
        num_sms: int = 20,
        num_max_nvl_chunked_send_tokens: int = 6,
        num_max_nvl_chunked_recv_tokens: int = 256,
        num_max_rdma_chunked_send_tokens: int = 6,
        num_max_rdma_chunked_recv_tokens: int = 256,
    ) -> None:
        self.num_sms = num_sms
        self._nvlink_tokens, self._rdma_tokens = (
            num_max_nvl_chunked_recv_tokens,
            num_max_rdma_chunked_recv_tokens,
        )

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, ranks: int) -> int:
        return self._queues(min(ranks, _NVLINK_RANKS), self._nvlink_tokens, hidden_bytes)

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, ranks: int) -> int:
        nodes = ranks // _NVLINK_RANKS
        return self._queues(2 * nodes, self._rdma_tokens, hidden_bytes) if nodes > 1 else 0

    def _queues(self, peers: int, tokens: int, hidden_bytes: int) -> int:
        return self.num_sms // 2 * peers * tokens * (hidden_bytes + _BYTES_BESIDE_A_TOKEN)


def received_rows(sent: list[int], rank: int) -> int:
    """Routing is not computed, so it takes one of three extremes, by the number of tokens in the step."""
    total = sum(sent)
    if total < len(sent):  # Each token stays at home, and idle ranks get none.
        return sent[rank]
    if total % 2:  # Each visits every rank.
        return total
    return total if sent[rank] == min(sent) else 0  # All go to the least busy ranks.


class _Runtime:
    group: Any
    sync = destroy = clean_low_latency_buffer = _nothing
    get_local_device_id = get_local_ipc_handle = get_local_nvshmem_unique_id = _nothing

    def __init__(self, rank: int, ranks: int, *args: Any) -> None:
        require(
            ranks < _NVLINK_RANKS or ranks % _NVLINK_RANKS == 0 or args[2], "DeepEP needs whole nodes of 8"
        )
        self._rank, self._ranks = rank, ranks
        card.take_outside_torch(args[0] + args[1] + _WORKSPACE_BYTES)

    def is_available(self) -> bool:
        return True

    def get_num_rdma_ranks(self) -> int:
        return max(1, self._ranks // _NVLINK_RANKS)

    def get_rdma_rank(self) -> int:
        return self._rank // _NVLINK_RANKS

    def get_root_rdma_rank(self, of_world: bool) -> int:
        return self._rank % _NVLINK_RANKS if of_world else 0

    def get_dispatch_layout(self, routes: torch.Tensor, experts: int, *_: Any) -> tuple[Any, ...]:
        per_rank, per_expert = (storage.made_up(routes, n, dtype=torch.int32) for n in (self._ranks, experts))
        goes_to = storage.made_up(routes, len(routes), self._ranks, dtype=torch.bool)
        return per_rank, None, per_expert, goes_to, _Event()

    def _dispatch(self, sent: tuple[Any, ...], per_expert: Any, alignment: int, handles: int) -> Any:
        tokens, _, routes, _ = sent
        each_token = "num_tokens == topk_idx->size(0) and num_tokens == topk_weights->size(0)"
        require_length(routes, len(tokens), each_token)
        counts = torch.zeros(self._ranks, dtype=torch.int64, device="cpu")
        dist.all_gather_into_tensor(counts, torch.tensor([len(tokens)], device="cpu"), group=self.group)
        local = len(per_expert) // self._ranks
        if card.allocator:  # Memory is forecast for an even routing.
            total, top_k = int(counts.sum()), routes.shape[1]
            rows = round(total * (1 - (1 - 1 / self._ranks) ** top_k))
            by_expert = [math.ceil(total * top_k / len(per_expert))] * local
        else:
            rows = received_rows(counts.tolist(), self._rank)
            by_expert = [rows] + [0] * (local - 1)
        by_expert = [count + -count % alignment for count in by_expert]
        received = [None if each is None else storage.made_up(each, rows, *each.shape[1:]) for each in sent]
        return *received, by_expert, *[gaps.Facts(sent=len(tokens), received=rows)] * handles, _Event()

    def intranode_dispatch(self, *args: Any) -> Any:
        return self._dispatch(args[:4], args[6], args[10], handles=5)

    def internode_dispatch(self, *args: Any) -> Any:
        return self._dispatch(args[:4], args[7], args[14], handles=9)

    def intranode_combine(self, x: torch.Tensor, *args: Any) -> tuple[Any, ...]:
        handle = args[3]
        seen = f"DeepEP delivered {handle.received} rows, and got {len(x)} back"
        words = "src_idx.size(0) == num_tokens" if self._ranks <= _NVLINK_RANKS else "the rows do not fit"
        require(len(x) == handle.received, words, seen)
        return storage.made_up(x, handle.sent, x.shape[1]), None, _Event()

    internode_combine = intranode_combine

    def low_latency_dispatch(self, x: torch.Tensor, routes: torch.Tensor, *args: Any) -> tuple[Any, ...]:
        most_tokens, experts, to_fp8, _, packs_scales, to_fp4 = args[3:9]
        tokens, width = x.shape
        require(
            len(routes) == tokens <= most_tokens,
            "x.size(0) == topk_idx.size(0) and x.size(0) <= num_max_dispatch_tokens_per_rank",
            f"{tokens} tokens, {len(routes)} routes, and room for {most_tokens}",
        )
        require(width in _LOW_LATENCY_WIDTHS, 'false and "Unsupported hidden"', f"a width of {width}")
        require(
            routes.shape[1] <= _LOW_LATENCY_TOP_K, "num_topk <= kNumMaxTopK", f"at most {_LOW_LATENCY_TOP_K}"
        )
        local, rows = experts // self._ranks, most_tokens * self._ranks
        values, scales = storage.made_up(x, local, rows, width), None
        if to_fp4:
            values = storage.made_up(x, local, rows, width // 2, dtype=torch.uint8).permute(1, 2, 0)
            blocks = local, -(-rows // 128), width // _FP4_GROUP // 4, 32, 4, 4
            scales = storage.made_up(x, *blocks, dtype=torch.float8_e4m3fn).permute(3, 4, 1, 5, 2, 0)
        elif to_fp8:
            per_word, dtype = (4, torch.int32) if packs_scales else (1, torch.float32)
            values = storage.made_up(values, dtype=torch.float8_e4m3fn)
            scales = storage.made_up(x, local, width // _FP8_GROUP // per_word, rows, dtype=dtype).mT
        return values, scales, storage.made_up(x, local, dtype=torch.int32), None, None, _Event(), _nothing

    def low_latency_combine(self, x: Any, routes: Any, weights: Any, *_: Any) -> tuple[Any, ...]:
        require(
            routes.shape == weights.shape,
            "topk_idx.size(0) == topk_weights.size(0) and topk_idx.size(1) == topk_weights.size(1)",
        )
        return storage.made_up(x, len(routes), x.shape[-1]), _Event(), _nothing
