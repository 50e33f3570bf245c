"""FlashInfer."""

import contextlib
import enum
import logging
from collections.abc import Callable
from typing import Any

import torch

from ...gpus import Gpu
from .. import gaps, memory
from ..standins import in_place, kernel, provide
from .sgl_kernel import like_input

_ENUMS = {
    "ActivationType": "Gelu Relu Silu Swiglu Geglu SwigluBias Relu2 SwigluStep GegluTanh Identity Situ",
    "Fp8QuantizationType": "NoneFp8 DeepSeekFp8 MxFp8",
    "WeightLayout": "MajorK MajorMn BlockMajorK",
}


def install(gpu: Gpu) -> None:
    for name, members in _ENUMS.items():
        provide(f"flashinfer.{name}", enum.IntEnum(name, members, start=0))
    provide("flashinfer.is_mnnvl_fabric_supported", lambda device: False)
    provide("flashinfer.get_compute_capability", lambda device: gpu.capability)
    provide("flashinfer.get_device_name", lambda device: gpu.name)
    provide("flashinfer.logger", logging.getLogger("flashinfer"))
    provide("flashinfer.cutlass_supports_sm107", lambda: False)  # The simulated CUDA 13.0 does not.
    kernel("flashinfer.rmsnorm flashinfer.gemma_rmsnorm flashinfer.layernorm flashinfer.softmax")(like_input)
    in_place("flashinfer.fused_add_rmsnorm flashinfer.gemma_fused_add_rmsnorm")
    provide("flashinfer.autotune", lambda *args, **kwargs: contextlib.nullcontext())
    _install_weight_layouts()
    kernel("flashinfer.mxfp8_quantize")(_quantize_mxfp8)
    kernel("flashinfer.mm_mxfp8", is_backend_supported=lambda backend, cc=100: cc >= 100)(_matmul)
    kernel("flashinfer.cutlass_fused_moe")(_cutlass_experts)
    for weights in ("fp4_block_scale", "fp8_block_scale", "bf16"):
        experts = _trtllm_experts if weights.startswith("fp4") else _unlisted(_trtllm_experts)
        kernel(f"flashinfer.trtllm_{weights}_routed_moe flashinfer.trtllm_{weights}_moe")(experts)
    in_place("flashinfer.fused_topk_deepseek flashinfer.mla_rope_quantize_fp8 flashinfer.tinygemm_bf16")
    kernel("flashinfer.gemm_fp8_nt_groupwise")(lambda a, b, *args, **options: _matmul(a, b.T, **options))
    provide(
        "flashinfer.convert_to_block_layout",
        lambda weight, k: weight.view(len(weight), -1, k).transpose(0, 1),
    )


def _install_weight_layouts() -> None:
    """These run at load and only move values about, of which the weights have none."""
    provide(
        "flashinfer.interleave_moe_weights_for_sm90_mixed_gemm flashinfer.shuffle_matrix_a"
        " flashinfer.interleave_moe_scales_for_sm90_mixed_gemm flashinfer.shuffle_matrix_sf_a",
        lambda weight, *args, **kwargs: weight,
    )
    provide("flashinfer.block_scale_interleave", torch.flatten)
    provide(
        "flashinfer._maybe_get_cached_w3_w1_permute_indices flashinfer.get_w2_permute_indices_with_cache",
        lambda cache, weight, *args, **kwargs: memory.made_up(weight, len(weight), dtype=torch.int64),
    )


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _quantize_mxfp8(
    input: torch.Tensor, is_sf_swizzled_layout: bool = True, alignment: int = 32, **_: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    rows, width = input.shape[:-1].numel(), _round_up(input.shape[-1], alignment)
    scales = _round_up(rows, 128) * _round_up(width // 32, 4) if is_sf_swizzled_layout else rows * width // 32
    values = memory.made_up(input, *input.shape[:-1], width, dtype=torch.float8_e4m3fn)
    return values, memory.made_up(input, scales, dtype=torch.uint8)


def _matmul(a: Any, b: Any, *_: Any, out: Any = None, out_dtype: Any = torch.bfloat16, **__: Any) -> Any:
    return memory.made_up(a, len(a), b.shape[1], dtype=out_dtype) if out is None else out


def _cutlass_experts(input: Any, output_dtype: Any, output: Any = None, **_: Any) -> list[torch.Tensor]:
    if not input.numel():
        raise gaps.DeviceError("FlashInfer's CUTLASS experts require input_activations, and were given none")
    return [memory.made_up(input, dtype=output_dtype) if output is None else output]


def _unlisted(adapter: Callable[..., list[torch.Tensor]]) -> Callable[..., Any]:
    """For a kernel that returns a lone result as it is."""
    return lambda **options: results[0] if len(results := adapter(**options)) == 1 else results


def _trtllm_experts(
    hidden_states: Any, top_k: int, do_finalize: bool = True, output: Any = None, **_: Any
) -> list[torch.Tensor]:
    tokens, width = hidden_states.shape
    width *= 2 if hidden_states.dtype is torch.uint8 else 1  # Two FP4 values to a byte.

    def result(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return memory.made_up(hidden_states, *shape, dtype=dtype)

    if do_finalize:
        return [result(tokens, width) if output is None else output]
    return [result(tokens * top_k, width), result(tokens, top_k), result(tokens * top_k, dtype=torch.int32)]
