"""Answers torch's questions about memory. Where it is not counted, the card always looks empty.

Running out raises nothing. The server goes on, so that the whole need becomes known.
"""

import contextlib
import functools
import os
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from ...common.gpus import Gpu
from ...inventory import hooked
from ...trace import events, frames, hooking
from ..device import graphs, streams
from ..tensors import storage
from .allocator import Allocator, Block

GIB = 1 << 30
# nvidia-smi lists about this much more than CUDA has, and SGLang's defaults go by it.
_LISTED = 1.005
allocator: Allocator | None = None
_lock = threading.Lock()
# A tensor may die at any moment, also while the books are being written.
_dead: deque[Block] = deque()
_peak = events.Peak(0, "", 0, 0)


class _MemPool:
    def __init__(self, *args: Any, **options: Any) -> None:
        self.id = graphs.pool_handle()


def install(gpu: Gpu, is_counted: bool) -> None:
    global allocator
    settings = "".join(os.getenv(f"PYTORCH_{kind}ALLOC_CONF", "") for kind in ("", "CUDA_"))
    books = Allocator(gpu.memory_bytes, "expandable_segments:True" in settings.replace(" ", ""))
    storage.on_new_block.append(_note_if_in_a_graph)
    if is_counted:
        allocator = books
        books.outside, graphs.keeps_work = int(gpu.context_gib * GIB), False
        storage.on_new_block.append(functools.partial(_count, books))

    def read(figure: str, device: Any = None) -> int:
        with _lock:
            return int(getattr(_settled(books), figure))

    def empty_cache() -> None:
        with _lock:
            _settled(books).empty_cache()

    answers = {
        "mem_get_info": lambda device=None: (max(read("free"), 0), books.total),
        "empty_cache": empty_cache,
        **dict.fromkeys(("memory_allocated", "max_memory_allocated"), functools.partial(read, "allocated")),
        **dict.fromkeys(("memory_reserved", "max_memory_reserved"), functools.partial(read, "reserved")),
        "memory_stats": lambda device=None: defaultdict(int),
        "memory_snapshot": lambda *args, **kwargs: [],
        "MemPool": _MemPool,
        "use_mem_pool": lambda pool, device=None: contextlib.nullcontext(),
        "get_allocator_backend": lambda: "native",
        **dict.fromkeys(
            ("ipc_collect", "reset_peak_memory_stats", "set_per_process_memory_fraction"),
            lambda *args, **kwargs: None,
        ),
    }
    vars(torch.cuda).update(answers)
    hooking.wrap(hooked.LISTED_MEMORY, lambda _: float(round(_LISTED * gpu.memory_gib * 1024)))


def take_outside_torch(size: int) -> None:
    """For good, as a library does with a `cudaMalloc` of its own."""
    if allocator:
        with _lock:
            _settled(allocator).outside += size
            _note_need(allocator, size)


def uncounted(work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For what only the check has SGLang do."""
    with mock.patch.object(storage, "on_new_block", []):
        return work(*args, **kwargs)


def needed() -> int:
    """What is in use, once torch's cache is given back."""
    torch.cuda.empty_cache()
    return allocator.needed if allocator else 0


def tell_peak() -> None:
    """Of the time since it was last told."""
    global _peak
    peak, _peak = _peak, events.Peak(0, "", 0, 0)
    events.emit(peak)


def _note_if_in_a_graph(block: Any) -> None:
    if graphs.is_capturing():
        block.is_in_a_graph = True


def _settled(books: Allocator) -> Allocator:
    while _dead:
        books.release(_dead.popleft())
    return books


def _count(books: Allocator, block: Any) -> None:
    if size := block.nbytes():
        with _lock:
            held = _settled(books).allocate(size, streams.current_stream().cuda_stream, graphs.pool_in_use())
            _note_need(books, size)
        weakref.finalize(block, _dead.append, held).atexit = False


def _note_need(books: Allocator, asked: int) -> None:
    """The place is that of the peak, or of the first request that the card cannot meet."""
    if (need := books.needed) > _peak.need:
        if _peak.need <= books.total:
            _peak.where, _peak.asked, _peak.room = frames.where(), asked, max(books.total - need + asked, 0)
        _peak.need = need
