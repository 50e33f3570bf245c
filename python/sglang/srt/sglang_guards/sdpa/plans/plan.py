"""Loads a plan that was built elsewhere, and runs calls on it."""

from __future__ import annotations

import atexit
import threading
from typing import NamedTuple

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from .. import kernels, private_api
from ..kernels import Inputs
from . import build, builder, layout
from .layout import Fit

_ROW = 4  # Each row of offsets has to start at a multiple of 16 bytes.
_lock = threading.Lock()  # A handle has one stream at a time.


class Plan:
    def __init__(self, built: bytes, index: int) -> None:
        cudnn = builder.frontend()
        self.handle, self.set_stream = builder.handle(index), cudnn.set_stream
        # A trial capture doubles the time to load. Older frontends insist on one, so they get no stream.
        options = {"run_warmup": False} if TorchVersion(cudnn.__version__) >= "1.35" else {}
        with _lock, torch.cuda.device(index):
            self.set_stream(self.handle, 0)
            self.graph = cudnn.pygraph(handle=self.handle)
            self.graph.deserialize(self.handle, list(built), **options)
        self.workspace_bytes = max(1, self.graph.get_workspace_size())
        # The frontend complains about each graph that outlives the interpreter.
        atexit.register(delattr, self, "graph")


class _Scratch(NamedTuple):
    """What a call needs in GPU memory besides its own tensors."""

    workspace: Tensor
    extents: Tensor | None
    pointers: dict[int, int]
    shown_and_hidden: tuple[Tensor, Tensor] | None


class PlannedCall:
    """The kernel for calls with the sizes and strides of `like`."""

    def __init__(self, plan: Plan, fit: Fit, like: Inputs) -> None:
        self._plan, self._fit = plan, fit
        self._index, self._result = like.query.get_device(), kernels.result_layout(like)
        self._scratch: dict[int, _Scratch] = {}

    def __call__(self, x: Inputs) -> Tensor:
        if torch.cuda.current_device() != self._index:
            with torch.cuda.device(self._index):
                return self(x)
        plan, stream = self._plan, private_api.raw_stream(self._index)
        scratch = self._scratch.get(stream) or self._new_scratch(x)
        # Kept for each stream, as one does not wait for another. Other plans may run in a captured graph.
        if self._fit.spec.any_length:
            self._scratch[stream] = scratch
        output = x.query.new_empty_strided(*self._result)
        pointers = {
            **scratch.pointers,
            build.QUERY: x.query.data_ptr(),
            build.KEY: x.key.data_ptr(),
            build.VALUE: x.value.data_ptr(),
            build.OUTPUT: output.data_ptr(),
        }
        if x.mask is not None:
            bias = self._bias(x.query, x.mask, scratch)
            pointers[build.BIAS] = bias.data_ptr()
        with _lock:
            plan.set_stream(plan.handle, stream)
            plan.graph.execute(pointers, scratch.workspace.data_ptr(), handle=plan.handle)
        return output

    def _new_scratch(self, x: Inputs) -> _Scratch:
        extents, pointers, values = None, {}, None
        if self._fit.spec.any_length:
            rows = [row + [0] * (-len(row) % _ROW) for row in layout.extents(x, self._fit.spec)]
            extents = torch.tensor(rows, dtype=torch.int32, device="cpu").to(self._index, non_blocking=True)
            first, step = extents.data_ptr(), len(rows[0]) * extents.itemsize
            pointers = {uid: first + row * step for row, uid in enumerate(build.OFFSETS + build.LENGTHS)}
        if x.mask is not None and x.mask.dtype is torch.bool:
            values = x.query.new_zeros(()), x.query.new_full((), kernels.CUDNN_HIDDEN)
        return _Scratch(
            x.query.new_empty(self._plan.workspace_bytes, dtype=torch.uint8), extents, pointers, values
        )

    def _bias(self, query: Tensor, mask: Tensor, scratch: _Scratch) -> Tensor:
        if (copy := self._fit.mask_copy) is None:
            return mask
        bias = query.new_empty(copy.elements).as_strided(copy.sizes, copy.strides)
        mask = mask.as_strided(copy.sizes, copy.mask_strides)
        if scratch.shown_and_hidden:
            return torch.where(mask, *scratch.shown_and_hidden, out=bias)
        return bias.copy_(mask)
