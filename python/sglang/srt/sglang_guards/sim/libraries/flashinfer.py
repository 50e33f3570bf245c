"""FlashInfer. It writes and compiles a module for each use, so it is cut where it would write one.

The sources are under data/csrc in its wheel.
"""

import functools
import inspect
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ...common.imports import after_import
from ...common.releases import cache_dir
from .. import gaps
from ..tensors import storage
from . import boundary
from .records import answer, built_for, record, require, require_length, row_wise

_WORKSPACE_BYTES = 1 << 20
_GENERATOR = re.compile(r"gen_(\w+?)_module(\w*)")

built_for(
    "flashinfer.trtllm_gen_fmha.trtllm_*attention*", (10,), "fmhaRunner.cuh", "Unsupported architecture"
)
built_for("flashinfer.*.trtllm_*_moe", (10,), "trtllm_fused_moe_kernel_launcher.cu")
built_for("flashinfer.*_sm90.* flashinfer.*_fa3.*", (9,), "sm90a_nvcc_flags in jit/")
built_for("flashinfer.*_sm120.*", (12,), "supported_major_versions in jit/")


def install() -> None:
    os.environ["FLASHINFER_WORKSPACE_BASE"] = str(cache_dir())  # For its log.
    boundary.on_import.append(_replace_generators)
    after_import("flashinfer.jit.core", _refuse_to_build)
    after_import("flashinfer.jit.cubin_loader", _refuse_to_download)
    after_import("flashinfer.jit.cute_dsl_core", _compile_in_memory)


class _Specification:
    def __init__(self, name: str) -> None:
        self.name = name

    def build_and_load(self) -> boundary.Compiled:
        return boundary.Compiled(f"flashinfer.{self.name}")

    def get_library_path(self) -> str:
        return self.name

    def get_library_paths(self) -> tuple[str, ...]:
        return ()


def _replace_generators(module: ModuleType) -> None:
    for name, value in list(vars(module).items()):
        if (found := _GENERATOR.fullmatch(name)) and getattr(value, "__module__", "") == module.__name__:
            setattr(module, name, functools.partial(_specify, "".join(found.groups())))


def _specify(name: str, *args: Any, **kwargs: Any) -> _Specification:
    # The backend is part of which kernel runs.
    backend = kwargs.get("backend", args[0] if args else None)
    return _Specification(f"{name}_{backend}" if isinstance(backend, str) and backend.isalnum() else name)


def _refuse_to_build(module: Any) -> None:
    module.JitSpec.build_and_load = lambda spec: _Specification(spec.name).build_and_load()


def _refuse_to_download(module: Any) -> None:
    module.setup_cubin_loader = lambda library: None
    module.download_file = lambda address, *args, **kwargs: gaps.gap(f"FlashInfer's download of {address}")


def _compile_in_memory(module: Any) -> None:
    module.cute_dsl_cache_disabled = lambda: True


row_wise("flashinfer.norm.*rmsnorm flashinfer.norm.layernorm", "norm.cu", 1)
row_wise("cute.RMSNormKernel cute.RMSNormQuantKernel cute.QKRMSNormKernel", "norm/kernels/rmsnorm.py")
row_wise("cute.FusedAddRMSNormKernel cute.FusedAddRMSNormQuantKernel", "norm/kernels/fused_add_rmsnorm.py")
row_wise("cute.LayerNormKernel cute.LayerNormQuantKernel", "norm/kernels/layernorm.py")
row_wise("flashinfer.cascade.merge_state", "cascade.cu", 1, 2, 3)
row_wise("flashinfer.dsv3_fused_routing.NoAuxTc", "fused_moe/noAuxTcKernels.cu", 6, 7)


@record("flashinfer.batch_mla*.plan", "batch_mla_plan.cu")
def _plan_mla(*args: Any) -> list[int]:
    require(len(args[3]), "it reads the first of the query's offsets")
    return [0] * 18


@record("flashinfer.batch_mla*.run", "batch_mla_run.cu")
def _run_mla(float_workspace: Any, int_workspace: Any, plan: Any, q: torch.Tensor, *_: Any) -> None:
    require(len(q), "it reads the rows that it planned, and there are none")


record("flashinfer.batch_mla*.plan_with_staged_*", "batch_mla_plan.cu")(lambda *args: (_plan_mla(*args), 0))
answer("flashinfer.*.plan", [0] * 15, "batch_prefill.cu, batch_decode.cu")
answer("flashinfer.*.workspace_size", [0, 0], "batch_prefill.cu, batch_decode.cu")
answer("flashinfer.*tactic_num flashinfer.*_tactic_count flashinfer.*_get_algos", 1, "fp4_gemm_cutlass.cu")
answer("flashinfer.*_tactics", [0], "trtllm_gemm_runner.cu")
answer(
    "flashinfer.*workspace_size* flashinfer.*workspace_bytes", _WORKSPACE_BYTES, "flashinfer_topk_binding.cu"
)
answer("flashinfer.*.can_implement_filtered_topk", True, "flashinfer_topk_binding.cu")
answer("flashinfer.*._mla_plan_head_divisor", 1, "trtllm_fmha_kernel_launcher.cu")
record("flashinfer.*.init", "flashinfer_cutlass_fused_moe_binding.cu")(
    lambda *args: boundary.Compiled("flashinfer.cutlass")
)


@record("flashinfer.cutlass.run_moe*", "fused_moe/cutlass_backend/cutlass_fused_moe_kernels.cuh")
def _cutlass_experts(output: Any, tokens: Any, routes: Any, *_: Any) -> None:
    require_length(routes, len(tokens), "input and token_selected_experts must have the same num tokens.")
    require(tokens.numel(), "[TensorRT-LLM][ERROR] Assertion failed: input_activations")


_TRTLLM_EXPERTS = "trtllm_fused_moe_kernel_launcher.cu"


@functools.cache
def _parameters_of(function: str) -> list[str]:
    """They are passed by position, and the positions move with each version."""
    source = Path(inspect.getfile(sys.modules["flashinfer"])).with_name("data") / "csrc" / _TRTLLM_EXPERTS
    declaration = re.findall(rf"\n\S+ {function}\(([^{{;]*)\) {{", source.read_text("utf-8"))[0]
    return re.findall(r"(\w+)(?: = [^,]+)?(?:,|$)", re.sub(r"//.*", "", declaration))


def _trtllm_experts(function: str, *args: Any) -> list[Any]:
    """Without its last stage, it returns each expert's rows, their weights, and where each token's lie."""
    given = dict(zip(_parameters_of(function), args, strict=False))
    if given.get("query_workspace_size"):
        return [torch.tensor([_WORKSPACE_BYTES], device="cpu")]
    tokens, top_k = given["hidden_states"], given["top_k"]
    if given["do_finalize"]:
        return [given["output"]]
    rows, width = len(tokens) * top_k, tokens.shape[1] * (1 + (tokens.dtype is torch.uint8))
    return [
        storage.made_up(tokens, rows, width, dtype=torch.bfloat16),
        storage.made_up(tokens, len(tokens), top_k, dtype=torch.bfloat16),
        storage.made_up(tokens, rows, dtype=torch.int32),
    ]


for _weights in (
    *("bf16", "fp8_per_tensor_scale", "fp8_per_tensor_scale_routed", "fp8_per_channel_scale"),
    *("fp8_block_scale", "fp4_block_scale", "mxint4_block_scale"),
):
    _function = f"trtllm_{_weights}_moe"
    record(f"flashinfer.*.{_function}", _TRTLLM_EXPERTS)(functools.partial(_trtllm_experts, _function))
answer("flashinfer.*.trtllm_get_valid_moe_configs", [[8, 0]], _TRTLLM_EXPERTS)
answer("flashinfer.*.trtllm_fp4_moe_default_tile_n", 8, _TRTLLM_EXPERTS)
