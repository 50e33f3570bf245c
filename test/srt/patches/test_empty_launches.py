"""Skipping empty TileLang launches, with real traced kernels whose compiled function only counts calls."""

from types import SimpleNamespace

import tilelang.language as T
import torch
from sglang_guards.patches.eager_idle_step.empty_launches import skip_empty_launches
from tilelang.jit.kernel import JITKernel


def uncompiled(prim_func, outputs=()):
    kernel = JITKernel.__new__(JITKernel)
    kernel.prim_func = prim_func
    kernel.adapter = SimpleNamespace(result_idx=list(outputs))
    kernel.torch_function = lambda *args: "launched"
    return kernel


def widen():
    rows = T.dynamic("rows")

    @T.prim_func
    def kernel(y: T.Tensor((rows, 8), "bfloat16"), x: T.Tensor((rows,), "float32")):
        with T.Kernel(rows) as row:
            y[row, 0] = x[row]

    return kernel


def test_only_an_empty_grid_in_an_idle_step_is_skipped():
    kernel = uncompiled(widen())
    with skip_empty_launches():
        assert kernel(torch.empty(0, 8), torch.empty(0)) == []
        assert kernel(torch.empty(2, 8), torch.empty(2)) == "launched"
    assert kernel(torch.empty(0, 8), torch.empty(0)) == "launched"


def test_a_skipped_kernel_still_returns_the_outputs_that_it_allocates():
    with skip_empty_launches():
        result = uncompiled(widen(), outputs=[0])(torch.empty(0))
    assert (result.shape, result.dtype) == ((0, 8), torch.bfloat16)


def test_a_function_with_other_work_is_not_skipped():
    rows = T.dynamic("rows")

    @T.prim_func
    def two(x: T.Tensor((rows,), "float32"), total: T.Tensor((4,), "float32")):
        with T.Kernel(4) as block:
            total[block] = 0
        with T.Kernel(rows) as block:
            x[block] = 1

    with skip_empty_launches():
        assert uncompiled(two)(torch.empty(0), torch.empty(4)) == "launched"
