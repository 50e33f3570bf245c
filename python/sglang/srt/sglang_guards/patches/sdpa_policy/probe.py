"""Once a model loader exists, attention over a growing cache runs on neither cuDNN nor the math kernel."""

import os
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class _FusedKernels(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.ran: list[str] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "_scaled_dot_product_" in operator.name():
            self.ran.append(operator.name().split("_")[-2])
        return operator(*args, **kwargs or {})


def probe(*targets: str) -> None:
    from sglang.srt.configs.load_config import LoadConfig

    # It holds torch's function by name, from before any model is loaded.
    from sglang.srt.layers.attention.torch_native_backend import scaled_dot_product_attention
    from sglang.srt.model_loader.loader import get_model_loader

    # On a later torch the policy does not choose by itself, but still obeys its setting.
    chooses = torch.__version__ < "2.16"
    with mock.patch.dict(os.environ, {} if chooses else {"SGLANG_GUARDS_SDPA": "no-cudnn"}):
        get_model_loader(LoadConfig(load_format="dummy"))
    query = torch.randn(1, 8, 1, 64, dtype=torch.float16, device="cuda")
    for keys in (33, 34, 35):
        cache = torch.randn(1, 2, keys, 64, dtype=torch.float16, device="cuda")
        window = torch.arange(keys, device="cuda")[None] >= keys - 16
        with _FusedKernels() as kernels:
            scaled_dot_product_attention(query, cache, cache, enable_gqa=True)
            scaled_dot_product_attention(query, cache, cache, window, enable_gqa=True)
        is_right = kernels.ran == ["flash", "efficient"] if chooses else "cudnn" not in kernels.ran
        assert is_right, f"with {keys} keys, {kernels.ran} ran"
