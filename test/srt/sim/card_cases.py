"""Run by test_sim.py in a process of its own: a small card's memory, and what it refuses."""

import runpy
from pathlib import Path

import pytest
import torch
from sglang_guards import sim
from sglang_guards.sim import gaps
from sglang_guards.sim.libraries.records import Kernel
from sglang_guards.sim.memory import card

sim.install("rtx-pro-6000", counts_memory=True)
CAPTURE = runpy.run_path(str(Path(__file__).with_name("capture_steps.py")))
GIB = 1 << 30


def block(gib):
    return torch.empty(int(gib * GIB), dtype=torch.uint8, device="cuda")


def test_memory_is_taken_cached_and_given_back():
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    assert total == torch.cuda.get_device_properties(0).total_memory == int(94.97 * GIB)
    part = block(10)[:8]
    assert torch.cuda.mem_get_info()[0] == free - 10 * GIB
    del part
    assert (torch.cuda.mem_get_info()[0], torch.cuda.memory_reserved() >= 10 * GIB) == (free - 10 * GIB, True)
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info()[0] == free


def test_the_peak_has_the_whole_need_and_the_first_request_too_many(told):
    card.tell_peak()
    before = card.needed()
    held = [block(90), block(7), block(3)]
    del held
    card.tell_peak()
    peak = told[-1]
    assert (peak.need, peak.asked) == (before + 100 * GIB, 7 * GIB)
    assert peak.room == torch.cuda.mem_get_info()[1] - before - 90 * GIB


def test_a_graphs_pool_is_kept_and_shared():
    before, pool = card.needed(), torch.cuda.graph_pool_handle()
    stream = torch.cuda.Stream()
    for size in (2, 1):
        with torch.cuda.graph(torch.cuda.CUDAGraph(), pool=pool, stream=stream):
            block(size)
    assert card.needed() == before + 2 * GIB


@pytest.mark.parametrize("name", CAPTURE["STEPS"])
def test_a_step_in_a_capture_ends_as_on_a_real_card(name):
    assert CAPTURE["outcome"](name).startswith(CAPTURE["STEPS"][name][1])


def test_a_graph_whose_input_was_freed_is_reported(suspicions):
    weights, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (weights + 1).sum()
    graph.replay()
    assert suspicions == []
    weights = weights.clone()
    graph.replay()
    assert [each.kind for each in suspicions] == ["freed"]


@pytest.mark.parametrize(
    "name",
    [
        "flash_mla.sparse_prefill_fwd",
        "sgl_kernel.fwd",
        "flashinfer.trtllm_gen_fmha.trtllm_paged_attention_decode",
    ],
)
def test_a_kernel_that_is_built_for_other_cards(name):
    with pytest.raises(gaps.DeviceError, match=r"this card is SM 12\.0"):
        Kernel(name)(block(0.001))


@pytest.mark.parametrize(("rows", "fits"), [(48, True), (52, False)])
def test_a_kernel_that_needs_more_shared_memory_than_the_card_has(rows, fits):
    import tilelang
    import tilelang.language as T

    @T.prim_func
    def kernel(x: T.Tensor((rows, 512), "bfloat16")):
        with T.Kernel(1):
            first = T.alloc_shared((rows, 512), "bfloat16")
            second = T.alloc_shared((rows, 512), "bfloat16")
            last = T.alloc_shared((rows, 512), "bfloat16")
            for _ in T.serial(4):
                T.copy(x, first)
                T.copy(first, second)
            T.copy(x, last)  # It can have the others' room.

    launch, x = tilelang.compile(kernel), torch.empty(rows, 512, dtype=torch.bfloat16, device="cuda")
    if fits:
        assert launch(x) is None
    else:
        with pytest.raises(gaps.DeviceError, match=r"needs at least 106496 bytes, .* can have 101376"):
            launch(x)
