"""Checks the lengths and cache slots that a compiled kernel is given.

A kernel's signature does not say which argument is which, but the name that SGLang gives it does.
"""

import re
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

import torch

from ...trace import frames
from .. import gaps
from ..device import graphs
from ..pad_rows import marks
from . import storage

_LENGTHS = re.compile(r"(^|_)(seq|kv|context|cache_seq|cu_seq)_?lens?(_|$)|(^|_)lengths(_|$)|indptr")
_CACHE_SLOTS = re.compile(r"(^|_)locs?(_ptr)?$")
_STATE_SLOTS = re.compile(r"(cache|state|state_batch)_indices(_ptr)?$")
_OUTPUT = re.compile(r"(^|_)(dst|out|output)\d*$|^(dst|output)_")
# A verify step's intermediate states go to scratch rows, of which pad rows have their own.
_NOT_A_SLOT = re.compile("start_loc|intermediate_")
_MOST_ENTRIES = 1 << 16
_CALLERS_ASKED = 3
# Ends of the names of kernels that read a negative length as zero. Each library's records add their own.
TAKE_NEGATIVE_LENGTHS: list[str] = []


def holds_known_integers(tensor: torch.Tensor) -> bool:
    is_small = tensor.dtype in (torch.int32, torch.int64) and 0 < tensor.numel() <= _MOST_ENTRIES
    return is_small and storage.contents(tensor) in (storage.Contents.REAL, storage.Contents.ZEROS)


def is_named_as_output(tensor: torch.Tensor, given: Any) -> bool:
    """For integers that are known, and would be stale if the kernel is not run."""
    return holds_known_integers(tensor) and any(map(_OUTPUT.search, _names(tensor, given)))


def check(kernel: str, given: Any, inputs: list[torch.Tensor], tensors: list[torch.Tensor]) -> None:
    # What is made up as a graph is captured may be known when it is replayed.
    capturing = graphs.is_capturing()
    for tensor in inputs:
        if tensor.dtype in (torch.int32, torch.int64) and (capturing or holds_known_integers(tensor)):
            for name in _names(tensor, given):
                if _LENGTHS.search(name):
                    if not kernel.endswith(tuple(TAKE_NEGATIVE_LENGTHS)):
                        _now_and_at_replay(_check_lengths, kernel, name, tensor)
                    break
                if tensor.dim() == 1 and _is_slots(name):
                    _check_slots(kernel, name, tensor, tensors)
                    break


def _is_slots(name: str) -> bool:
    return bool(_CACHE_SLOTS.search(name) or _STATE_SLOTS.search(name)) and not _NOT_A_SLOT.search(name)


def _names(tensor: torch.Tensor, given: Any) -> list[str]:
    if isinstance(given, Mapping):
        return [name for name, value in given.items() if value is tensor]
    found: list[str] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and frames.is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    for _ in range(_CALLERS_ASKED):
        if frame:
            found += (name for name, value in frames.locals_of(frame).items() if value is tensor)
            frame = frame.f_back
    return found


def _now_and_at_replay(check_it: Any, *args: Any) -> None:
    # A capture launches nothing, and its inputs are placeholders.
    if graphs.is_capturing():
        graphs.on_replay(lambda: check_it(*args))
    else:
        check_it(*args)


def _check_lengths(kernel: str, name: str, lengths: torch.Tensor) -> None:
    if holds_known_integers(lengths) and (least := int(storage.host_view(lengths).min())) < 0:
        maker = getattr(lengths.untyped_storage(), "made_by", None)
        origin = f", which {maker} made" if maker else ""
        raise gaps.OutOfRange(f"{kernel} is given the negative length {least} in {name}{origin}")


def _check_slots(kernel: str, name: str, slots: torch.Tensor, tensors: list[torch.Tensor]) -> None:
    rows = [each for each in tensors if each.dim() > 1 and len(each) == len(slots) and each.itemsize < 8]
    cache = max(tensors, key=lambda each: each.nbytes)
    # With other widths, or a second set of slots, the number of slots in the cache is not known.
    is_plain = sum(each.shape == slots.shape for each in tensors) == 1 and len(cache) > len(slots)
    if is_plain and any(cache.shape[1:] == each.shape[1:] for each in rows):
        _now_and_at_replay(_check_range, kernel, name, slots, len(cache))
    if not marks.may_matter(rows):
        return
    views = [*map(marks.Rows, rows)]

    def rule(where: str) -> None:
        if marks.step and holds_known_integers(slots):
            # SGLang keeps the first page of a cache, and the first slot of a state pool, for pad rows.
            first_live = marks.step.first_live_slot if _CACHE_SLOTS.search(name) else 1
            read = (view for view in views if not view.awaits_its_values())
            for first, end, mark in (span for view in read for span in view.read()):
                if (slot := int(storage.host_view(slots)[first:end].max())) >= first_live:
                    marks.report(
                        f"{kernel} writes {mark} to slot {slot} by {name}, which is a request's", where, True
                    )

    marks.follow(rule)


def _check_range(kernel: str, name: str, slots: torch.Tensor, capacity: int) -> None:
    if holds_known_integers(slots):
        for slot in map(int, storage.host_view(slots).aminmax()):
            if not -1 <= slot < capacity:  # Kernels pass over -1.
                raise gaps.OutOfRange(f"{kernel} is given slot {slot} in {name}, for a cache of {capacity}")
