"""FlashAttention 3, which is installed with SGLang and needs no plan."""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any

from torch import Tensor

from . import kernels, machine
from .kernels import Inputs, Kernel


@functools.cache
def library() -> Any:
    """None if it is not installed, or does not fit this torch."""
    # From 1.0.1, SGLang takes it from a package of its own. A process should not load both copies.
    for name in ("sgl_fa3", "sgl_kernel.flash_attn"):
        with contextlib.suppress(Exception):
            return importlib.import_module(name)
    return None


def serves(x: Inputs) -> bool:
    """Given that torch's flash kernel does. Hopper's copy engine cannot step by 0."""
    is_hopper = machine.device(x.query.get_device()).capability[0] == 9
    return is_hopper and library() is not None and not any(0 in t.stride() for t in x[:3])


def prepare(like: Inputs) -> Kernel:
    """For calls with these sizes and strides."""
    attention, layout = library().flash_attn_with_kvcache, kernels.result_layout(like)

    def run(x: Inputs) -> Tensor:
        output = x.query.new_empty_strided(*layout)
        # It has tokens before heads. A split of the keys would only pay for few queries.
        inputs = x.query.transpose(1, 2), x.key.transpose(1, 2), x.value.transpose(1, 2)
        attention(*inputs, softmax_scale=x.scale, causal=x.causal, num_splits=1, out=output.transpose(1, 2))
        return output

    return run
