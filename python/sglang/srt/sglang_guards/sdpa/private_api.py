"""Every private name of torch's that the router uses. One that has moved fails here, before any call."""

from __future__ import annotations

from typing import Any

import torch
from torch._subclasses import fake_tensor
from torch.utils import _python_dispatch

cudnn_attention = torch._scaled_dot_product_cudnn_attention
flash_attention = torch._scaled_dot_product_flash_attention
efficient_attention = torch._scaled_dot_product_efficient_attention
math_attention = torch._scaled_dot_product_attention_math
choose_backend = torch._fused_sdp_choice
priority_order = torch._C._get_sdp_priority_order
# `sdpa_kernel` disables every backend that it is not given, and no CUDA program gives it this one.
is_outside_sdpa_kernel = torch._C._get_overrideable_sdp_enabled
_uses_cudnn, _uses_flash = torch._C._get_cudnn_sdp_enabled, torch._C._get_flash_sdp_enabled
_uses_efficient, _uses_math = torch._C._get_mem_efficient_sdp_enabled, torch._C._get_math_sdp_enabled
_is_deterministic = torch._C._get_deterministic_algorithms
_only_warns = torch._C._get_deterministic_algorithms_warn_only

is_fake = fake_tensor.is_fake
without_dispatch_modes = _python_dispatch._disable_current_modes
_dispatch_mode_count = torch._C._len_torch_dispatch_stack
_transforms_are_active = torch._C._are_functorch_transforms_active
_tracing_state = torch._C._get_tracing_state

# Taken before `install` replaces it. One kernel serves every device, and it ignores the keys it is given.
# It is kept on the operator for a second copy of this package, as a patched checkout holds one.
torchs_kernel: Any = vars(torch.ops.aten.scaled_dot_product_attention).setdefault(
    "_kernel_before_guards", torch.library.get_kernel("aten::scaled_dot_product_attention", "CPU")
)
NO_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.Undefined)


def is_traced() -> bool:
    """Whether a dispatch mode, a transform or a tracer has to see torch's own operators."""
    return _dispatch_mode_count() > 0 or _transforms_are_active() or _tracing_state() is not None


def switches() -> tuple[object, ...]:
    """Every setting of torch's that bears on its choice of backend."""
    enabled = _uses_cudnn(), _uses_flash(), _uses_efficient(), _uses_math()
    return enabled, is_outside_sdpa_kernel(), _is_deterministic(), _only_warns(), *priority_order()


def hidden_from_dynamo(function: Any) -> Any:
    """Marking the code costs a call nothing, where `torch.compiler.disable` wraps it for microseconds."""
    try:
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    except (AttributeError, TypeError):
        return torch.compiler.disable(function)  # type: ignore[no-untyped-call]
    return function
