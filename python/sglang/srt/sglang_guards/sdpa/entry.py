"""The two ways in: one call, or every call of the process."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch
from torch import Tensor

from . import setting
from .router import attend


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
    function: Any = attend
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
    if torch.version.cuda is not None:
        _register()


@functools.cache  # A registration lasts as long as its library.
def _register() -> torch.library.Library:
    # Replacing the operator's kernel reaches callers that imported the function by name, and compilers.
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    kernel = _hidden_from_dynamo(attend)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Torch warns that a kernel is being replaced.
        library.impl("scaled_dot_product_attention", kernel, "CompositeImplicitAutograd", allow_override=True)
    # A graph that was compiled and cached without the policy has torch's choice built in.
    torch.compiler.config.cache_key_tag += f" sglang-guards-sdpa:{_what_compiled_graphs_depend_on()}"
    return library  # type: ignore[no-any-return]


def _hidden_from_dynamo(function: Any) -> Any:
    """Marking the code costs a call nothing, where `torch.compiler.disable` wraps it for microseconds."""
    frames: Any = torch._C._dynamo.eval_frame
    try:
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except (AttributeError, TypeError):
        return torch.compiler.disable(function)  # type: ignore[no-untyped-call]
    return function


def _what_compiled_graphs_depend_on() -> str:
    return f"{setting.preference().name}:{setting.deterministic()}"
