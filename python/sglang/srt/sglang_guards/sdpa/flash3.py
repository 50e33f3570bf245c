"""FlashAttention 3, which is installed with SGLang. It is as fast as cuDNN, and needs no plan."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import torch
from torch import Tensor

from . import log, machine
from .kernels import Inputs

NAME = "FlashAttention 3"


@functools.cache
def library() -> Any:
    """None if it is not installed, or does not fit this torch."""
    # From 1.0.1, SGLang takes it from a package of its own. A process should not load both copies.
    for name in ("sgl_fa3", "sgl_kernel.flash_attn"):
        try:
            return importlib.import_module(name)
        except Exception:
            continue
    return None


def serves(x: Inputs) -> bool:
    """Given that torch's flash kernel does. Hopper's copy engine cannot step by 0."""
    is_hopper = machine.device(x.query.get_device()).capability[0] == 9
    return (
        is_hopper and library() is not None and 0 not in x.query.stride() + x.key.stride() + x.value.stride()
    )


def attend(x: Inputs) -> Tensor | None:
    """None if this build refuses the call, as it then does on every rank."""
    output = torch.empty_like(x.query)  # As cuDNN lays it out.
    query, key, value = x.query.transpose(1, 2), x.key.transpose(1, 2), x.value.transpose(1, 2)
    try:
        library().flash_attn_with_kvcache(
            query,
            key,
            value,
            softmax_scale=x.scale,
            causal=x.causal,
            num_splits=1,
            out=output.transpose(1, 2),
        )
    except (torch.OutOfMemoryError, torch.AcceleratorError, MemoryError):
        raise  # These befall one rank, which would go on with other bits than its peers.
    except Exception as error:
        log.does_without(NAME, str(error))
        return None
    return output
