"""Self-attention of any length on one cuDNN plan, which reads the length from device memory.

Torch has no way to do this at speed. Padding needs a mask, which makes cuDNN as slow as flash, and torch's
variable-length operator builds its plan anew on every call.
"""

from __future__ import annotations

import ctypes
import functools
import logging
import threading

import torch
from torch import Tensor

from . import cudnn_api, kernels, machine, private_api
from .kernels import Inputs

_DATA_TYPES = {torch.float16: cudnn_api.HALF, torch.bfloat16: cudnn_api.BFLOAT16}
_LONGEST = 1 << 16  # It costs short calls nothing, and a longer call soon pays for a plan of its own.
_INT32_MAX = 2**31 - 1
_ROW_BYTES = 16
_TOLERANCE = 0.02

logger = logging.getLogger(__package__)


class _Plan:
    def __init__(self, handle: ctypes.c_void_p, x: Inputs) -> None:
        (_, heads, _, width), (_, kv_heads, _, value_width) = x.query.shape, x.value.shape
        self._output = (heads, value_width)
        layouts = {
            "query": (heads, width),
            "key": (kv_heads, width),
            "value": (kv_heads, value_width),
            "output": self._output,
        }
        # Uids 1 to 4 are those tensors, 5 to 8 their offsets, 9 and 10 the lengths, and 11 the scale.
        ones = (1, 1, 1, 1)
        operands = {
            name: cudnn_api.tensor(
                uid,
                _DATA_TYPES[x.query.dtype],
                (1, count, _LONGEST, size),
                (count * _LONGEST * size, size, count * size, 1),
                ragged_offsets=cudnn_api.tensor(uid + 4, cudnn_api.INT32, (2, 1, 1, 1), ones),
            )
            for uid, (name, (count, size)) in enumerate(layouts.items(), 1)
        }
        self._plan = cudnn_api.AttentionPlan(
            handle,
            **operands,
            query_lengths=cudnn_api.tensor(9, cudnn_api.INT32, ones, ones),
            key_lengths=cudnn_api.tensor(10, cudnn_api.INT32, ones, ones),
            scale=cudnn_api.tensor(11, cudnn_api.FLOAT, ones, ones, on_host=True),
        )
        # Times the length, these rows are uids 5 to 10.
        rows = [[0, count * size, 0, 0] for count, size in layouts.values()] + [[1, 0, 0, 0]] * 2
        self._per_token = torch.tensor(rows, dtype=torch.int32, device="cpu")
        self._extents, self._extents_are_for = self._per_token, (0, 0)
        self._workspace, self._constants = self._per_token, [0]
        self._scale = ctypes.c_float()

    def run(self, x: Inputs) -> Tensor:
        _, _, length, width = x.query.shape
        stream = torch._C._cuda_getCurrentRawStream(x.query.get_device())
        # Every layer has the same length. Another stream may not have seen the values written.
        if self._extents_are_for != (length, stream):
            self._extents = (self._per_token * length).to(x.query.device, non_blocking=True)
            self._extents_are_for = length, stream
            self._workspace = x.query.new_empty(self._plan.workspace_bytes or 1, dtype=torch.uint8)
            rows = self._extents.data_ptr()
            self._constants = [*range(rows, rows + 6 * _ROW_BYTES, _ROW_BYTES), ctypes.addressof(self._scale)]
        inputs = [t if _is_packed(t) else _pack(t) for t in x[:3]]
        heads, size = self._output
        output = x.query.new_empty_strided(
            (1, heads, length, size), (heads * length * size, size, heads * size, 1)
        )
        self._scale.value = width**-0.5 if x.scale is None else x.scale
        pointers = [t.data_ptr() for t in (*inputs, output)] + self._constants
        self._plan.execute(stream, self._workspace.data_ptr(), pointers)
        return kernels.laid_out_as_by_cudnn(x.query, output)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.handles: dict[int, ctypes.c_void_p] = {}
        self.plans: dict[object, _Plan] = {}
        self.failed: set[object] = set()


_thread = _Thread()


def copies(x: Inputs) -> int | None:
    """How many elements `run` would copy, or None if the call cannot share a plan."""
    batch, heads, length, width = x.query.shape
    if x.mask is not None or x.causal or x.dropout or batch != 1 or length != x.key.shape[2]:
        return None
    if x.key.shape != x.value.shape or length > _LONGEST or heads * _LONGEST * width > _INT32_MAX:
        return None
    if is_recorded(x) or not _is_available(x.query.get_device()) or _key(x) in _thread.failed:
        return None
    return sum(t.numel() for t in (*x[:3], x.query) if not _is_packed(t))  # The output follows the query.


@functools.cache
def _is_available(index: int) -> bool:
    """Only Hopper has been measured. cuDNN 9.15 is the first whose attention operation takes lengths."""
    device = machine.device(index)
    fits = device.capability == (9, 0) and (device.cudnn or (0, 0, 0)) >= (9, 15, 1)
    fits = fits and hasattr(torch._C, "_cuda_getCurrentRawStream")  # A CPU build has none.
    return fits and torch.cuda.is_initialized() and cudnn_api.library() is not None  # type: ignore[no-untyped-call]


def run(x: Inputs) -> Tensor | None:
    """None if cuDNN has no sound plan for calls like this one."""
    key = _key(x)
    if (plan := _thread.plans.get(key)) and x.query.get_device() == torch.cuda.current_device():
        return plan.run(x)
    with torch.cuda.device(x.query.get_device()):
        plan = plan or _build(x)
        if plan is None:
            _thread.failed.add(key)
            return None
        _thread.plans[key] = plan
        return plan.run(x)


def _key(x: Inputs) -> object:
    _, heads, _, width = x.query.shape
    return x.query.get_device(), x.query.dtype, heads, x.key.shape[1], width


def _build(x: Inputs) -> _Plan | None:
    index = x.query.get_device()
    # Unlike torch's, a plan of ours that fails to build leaves nothing behind.
    try:
        if index not in _thread.handles:
            _thread.handles[index] = cudnn_api.create_handle()
        plan = _Plan(_thread.handles[index], x)
        # On the host: a kernel's first use on the GPU can take longer than the plan.
        got, expected = (output.cpu().float() for output in (plan.run(x), kernels.flash(x)))
    except cudnn_api.CudnnError as error:
        problem = str(error)
    else:
        # Torch's tests do not cover this use of cuDNN, so each plan has to agree with flash once.
        if (got - expected).norm() <= _TOLERANCE * expected.norm():
            return plan
        problem = "its result differs from flash's"
    logger.warning("sglang-guards: SDPA does without a shared cuDNN plan: %s", problem)
    return None


def _is_packed(tensor: Tensor) -> bool:
    """Whether it lies token after token, aligned and without gaps."""
    _, heads, _, width = tensor.shape
    return tensor.stride()[1:] == (width, heads * width, 1) and tensor.data_ptr() % 16 == 0


def _pack(tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2).clone(memory_format=torch.contiguous_format)


def is_recorded(x: Inputs) -> bool:
    """Whether autograd, a tracer or a transform has to see the operators, of which `run` calls none."""
    return (
        x.need_grad
        or not type(x.query) is type(x.key) is type(x.value) is Tensor
        or private_api.dispatch_mode_count() > 0
        or private_api.transforms_are_active()
        or private_api.tracing_state() is not None
    )
