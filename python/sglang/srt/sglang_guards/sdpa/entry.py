"""The two ways in: one call, or every call of the process."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Callable
from typing import Any

import torch
from packaging.version import Version
from torch import Tensor

from . import fallback, machine, setting

# The router rests on private names and on how torch lays out a result.
# Add a version once the policy's tests pass with it.
TESTED_TORCHES = ((2, 11), (2, 13), (2, 14), (2, 15))

logger = logging.getLogger(__package__)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`, under the policy."""
    tensors: Any = (query, key, value, attn_mask)
    function: Any = load_router() or fallback.attend
    if torch.overrides.has_torch_function_variadic(attn_mask) and type(attn_mask) is not Tensor:
        # Such a mask, `CausalBias` for one, brings its own attention.
        function = torch.nn.functional.scaled_dot_product_attention
    elif query.is_cuda and torch.is_autocast_enabled("cuda"):
        dtype = torch.get_autocast_dtype("cuda")
        tensors = [_autocast(tensor, dtype) for tensor in tensors]
    output: Tensor = function(*tensors, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    return output


def _autocast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if tensor is None or not tensor.is_floating_point() or tensor.dtype is torch.float64:
        return tensor
    return tensor.to(dtype)


def install() -> None:
    """Puts every SDPA call of this process under the policy, for good. CPU and ROCm builds are left alone."""
    setting.validate()  # A mistyped setting should stop the start, not the first image.
    if torch.version.cuda is None:
        return
    if not _register():
        fallback.install()
        return
    # A graph that was compiled and cached under other rules has their choice built in.
    tag = f" sglang-guards-sdpa-rules:{setting.preference().name}:{setting.deterministic()}"
    if not torch.compiler.config.cache_key_tag.endswith(tag):
        torch.compiler.config.cache_key_tag += tag


@functools.cache
def load_router() -> Callable[..., Tensor] | None:
    """None, after one warning, if it cannot be relied on here."""
    try:
        if Version(torch.__version__).release[:2] not in TESTED_TORCHES:
            _warn(f"it has not been tested with torch {torch.__version__}")
            return None
        machine.cudnn_version()
        from . import flash3
        from .router import attend
    except Exception as error:  # Whatever it is, the model can load without.
        _warn(f"{type(error).__name__}: {error}")
        return None
    flash3.library()  # Now, so that no call has to wait for it.
    return attend


@functools.cache  # A registration lasts as long as its library.
def _register() -> torch.library.Library | None:
    if (attend := load_router()) is None:
        return None
    from .private_api import hidden_from_dynamo

    try:
        # Replacing the operator's kernel reaches callers that imported the function by name, and compilers.
        library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        kernel, key = hidden_from_dynamo(attend), "CompositeImplicitAutograd"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Torch warns that a kernel is being replaced.
            library.impl("scaled_dot_product_attention", kernel, key, allow_override=True)
    except Exception as error:
        _warn(f"{type(error).__name__}: {error}")
        return None
    return library  # type: ignore[no-any-return]


def _warn(why: str) -> None:
    logger.warning("sglang-guards: the SDPA policy only keeps calls off a broken cuDNN here: %s", why)
