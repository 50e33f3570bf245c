"""torch_memory_saver, which gives a tagged block's pages back to the card and keeps its address.

Work on a paused block is an illegal access. A resumed block keeps its values here, where a real one has them
only with a backup on the host.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

import torch

from .. import gaps
from ..tensors import storage

_NAME, _DEFAULT_TAG = "torch_memory_saver", "default"
paused: set[str] = set()


class _Region(threading.local):
    tag: str | None = None


_region = _Region()
_tags: set[str] = set()


def install() -> None:
    module = sys.modules[_NAME] = module_from_spec(ModuleSpec(_NAME, None))
    vars(module).update(torch_memory_saver=_Saver(), configure_subprocess=contextlib.nullcontext)


def refuse_paused(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        if tensor.numel() and (tag := getattr(tensor.untyped_storage(), "saver_tag", None)) in paused:
            raise gaps.DeviceError(
                f"an illegal memory access: a tensor of shape {tuple(tensor.shape)} is used while the memory"
                f" saver has released {tag}"
            )


def _tag_block(block: Any) -> None:
    if _region.tag:
        block.saver_tag = _region.tag


@contextlib.contextmanager
def _tagging(tag: str | None) -> Iterator[None]:
    if tag and not _tags:
        # In the library's words.
        if "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""):
            raise gaps.DeviceError(
                "TorchMemorySaver is disabled for the current process because expandable_segments is not"
                " supported yet."
            )
        storage.on_new_block.append(_tag_block)
    _tags.update(filter(None, [tag]))
    outer, _region.tag = _region.tag, tag
    try:
        yield
    finally:
        _region.tag = outer


class _Saver:
    enabled = True

    def region(self, tag: str = _DEFAULT_TAG, enable_cpu_backup: bool = False) -> Any:
        return _tagging(tag)

    @contextlib.contextmanager
    def cuda_graph(
        self, cuda_graph: Any, tag: str = _DEFAULT_TAG, enable_cpu_backup: bool = False, **options: Any
    ) -> Iterator[None]:
        with torch.cuda.graph(cuda_graph, **options), _tagging(tag):
            yield

    def disable(self) -> Any:
        return _tagging(None)

    def pause(self, tag: str | None = None) -> None:
        paused.update([tag] if tag else _tags)

    def resume(self, tag: str | None = None) -> None:
        paused.difference_update([tag] if tag else _tags)
