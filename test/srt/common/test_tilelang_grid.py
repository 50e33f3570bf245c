import pytest
import tilelang.language as T
import torch
from sglang_guards.common.tilelang_grid import UnknownGrid, launch_grid, launch_grids


@pytest.fixture(scope="module")
def tiled():
    rows = T.dynamic("rows")

    @T.prim_func
    def kernel(x: T.Tensor((rows, 8), "float32"), y: T.Tensor((rows, 8), "float32"), copies: T.int32):
        with T.Kernel(T.ceildiv(rows, 32), 3, T.min(copies, 5)) as (block, _, _):
            y[block, 0] = x[block, 0]

    return kernel


@pytest.mark.parametrize(("rows", "blocks"), [(0, 0), (1, 1), (32, 1), (33, 2)])
def test_grid_follows_shapes_and_scalars(tiled, rows, blocks):
    x = torch.empty(rows, 8)
    assert launch_grid(tiled, [x, x, 2]) == (blocks, 3, 2)
    assert launch_grid(tiled, [x, x, 9]) == (blocks, 3, 5)


def test_a_missing_argument_is_made_up_for_by_another(tiled):
    assert launch_grid(tiled, [None, torch.empty(64, 8), 1]) == (2, 3, 1)


def test_a_grid_that_no_argument_gives_is_an_error(tiled):
    with pytest.raises(UnknownGrid, match="rows"):
        launch_grid(tiled, [None, None, 1])


def test_an_empty_grid_is_found_among_several_kernels():
    rows = T.dynamic("rows")

    @T.prim_func
    def two(x: T.Tensor((rows,), "float32"), total: T.Tensor((4,), "float32")):
        with T.Kernel(4) as block:
            total[block] = 0
        with T.Kernel(rows, 2) as (block, _):
            x[block] = 1

    args = [torch.empty(0), torch.empty(4)]
    assert launch_grids(two, args) == [(4, 1, 1), (0, 2, 1)]
    assert launch_grid(two, args) == (0, 2, 1)
