"""Torch's scaled dot product attention, with the backend chosen by GPU and workload. It needs no SGLang."""

from ..policy.sdpa_choice import BrokenCudnnError
from .entry import install, scaled_dot_product_attention

__all__ = ["BrokenCudnnError", "install", "scaled_dot_product_attention"]
