"""sglang-kernel. The sources are under sgl-kernel/csrc in SGLang's repository."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from ...common.imports import after_import
from ..memory import card
from ..tensors import storage
from . import boundary, drafts
from .records import built_for, record, require, row_wise


def install() -> None:
    after_import("sgl_kernel.load_utils", _replace_loader)


def _replace_loader(module: Any) -> None:
    operators = next(Path(module.__file__).parent.glob("**/common_ops.*"))
    module._load_architecture_specific_ops = lambda: boundary.load_operators(operators)
    module._preload_cuda_library = lambda: None


built_for(
    "sgl_kernel.fp8_scaled_mm",
    (9, 10, 12),  # And SM 8.9, which no simulated card has.
    "gemm/fp8_gemm_kernel.cu",
    "No implemented fp8_scaled_mm for current compute capability",
)
# Pinned memory has the same address on the device.
record("sgl_kernel.get_device_accessible_ptr", "kvcacheio/transfer.cu")(lambda tensor, *_: tensor.data_ptr())
record("sgl_kernel.verify_tree_greedy", "speculative/eagle_utils.cu")(drafts.verify)
record("sgl_kernel.tree_speculative_sampling_target_only", "speculative/speculative_sampling.cu")(
    drafts.verify
)


@record("sgl_kernel.weak_ref_tensor", "memory/weak_ref_tensor.cpp")
def _address_only(tensor: torch.Tensor) -> torch.Tensor:
    """It keeps no memory alive. Where that is counted, only integers have values worth sharing."""
    if not card.allocator or tensor.dtype in (torch.int32, torch.int64):
        return tensor
    layout = tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device()
    return storage.mark(card.uncounted(storage.allocate, *layout), storage.Contents.MADE_UP)


def _scaled_product(
    words: tuple[str, str, str], a: Any, b: Any, a_scales: Any, b_scales: Any, dtype: torch.dtype, *_: Any
) -> Any:
    require(a.shape[1] == len(b), "mat_a and mat_b shapes cannot be multiplied")
    require(a.shape[1] % 16 == 0, f"{words[0]} for memory alignment")
    require(b.shape[1] % 8 == 0, f"{words[1]} for memory alignment")
    require(a_scales.numel() in (1, len(a)), words[2])
    return storage.made_up(a, len(a), b.shape[1], dtype=dtype)


for _type, _words in {
    "fp8": (
        "mat_a must be multiple of 16 bytes",
        "out must be multiple of 16 bytes",
        "scales_a must contain either one scalar scale or one scale per row",
    ),
    "int8": (
        "mat_a.size(1) must be multiple of 16",
        "mat_b.size(1) must be multiple of 8",
        "size of scales_a is not matched",
    ),
}.items():
    record(f"sgl_kernel.{_type}_scaled_mm", f"gemm/{_type}_gemm_kernel.cu")(partial(_scaled_product, _words))

for _variant, _names in {
    "": ("indices", "lengths"),
    "_transform_ragged*": ("lengths", "topk_indices_ragged"),
    "_transform_*": ("lengths", "dst_page_table"),
}.items():
    _expected = [f"Expected {name}.size(0) == B to be true, but got false" for name in _names]
    row_wise(f"sgl_kernel.fast_topk{_variant}", "elementwise/topk.cu", 1, 2, words=_expected)
row_wise("sgl_kernel.moe_align_block_size", "moe/moe_align_kernel.cu")
row_wise("sgl_kernel.moe_sum_reduce", "moe/moe_sum_reduce.cu", 1, words=["token dim mismatch"])
