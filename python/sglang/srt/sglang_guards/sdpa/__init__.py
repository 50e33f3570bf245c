"""Torch's scaled dot product attention, with the backend chosen by GPU and workload. It needs no SGLang."""

from typing import TYPE_CHECKING, Any

from .choice import BrokenCudnnError

if TYPE_CHECKING:
    from .entry import install, scaled_dot_product_attention

__all__ = ["BrokenCudnnError", "install", "scaled_dot_product_attention"]


def __getattr__(name: str) -> Any:
    """These two import torch, which `status` and the check do without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import entry

    globals()[name] = getattr(entry, name)
    return globals()[name]
