"""Counts the calls of each shape. These counts are all that one call leaves for the choice of the next."""

from __future__ import annotations

import collections
import threading
from collections.abc import Hashable

import torch

from .kernels import Inputs

MOST_SHAPES = 4096

# For the whole process: which thread of a pool makes a call is a matter of timing.
_calls: collections.OrderedDict[Hashable, int] = collections.OrderedDict()
_lock = threading.Lock()


def count(x: Inputs) -> int:
    """The calls so far that would share this one's cuDNN plan, itself included."""
    layouts = ((t.shape, t.stride()) for t in x[:4] if t is not None)
    shape = x.query.get_device(), x.query.dtype, x.causal, *layouts
    # A capture repeats the last call's choice, so it builds no plan, and leaves no trace on later calls.
    if torch.cuda.is_current_stream_capturing():
        return _calls.get(shape, 0)
    with _lock:
        calls = _calls[shape] = _calls.pop(shape, 0) + 1
        if len(_calls) > MOST_SHAPES:
            _calls.popitem(last=False)
    return calls


def forget() -> None:
    _calls.clear()
