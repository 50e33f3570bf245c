"""The rules that look at a call's size and at earlier calls. Run by test_routing.py on a simulated GPU."""

import importlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from sglang_guards import sim
from torch.nn.functional import scaled_dot_product_attention as attention

sim.install(os.environ["SIMULATED_GPU"])
sdpa = importlib.import_module("sglang_guards.sdpa")
sdpa.install()
FLASH3 = sdpa.flash3.library()
LAYERS = 32


@pytest.fixture(autouse=True)
def fresh_policy():
    sdpa.router.forget()


@pytest.fixture
def without_flash3(monkeypatch):
    monkeypatch.setattr(sdpa.flash3, "library", lambda: None)


def image(patches, batch=1, masked=False, queries=None):
    lengths = queries or patches, patches, patches
    tensors = [
        torch.empty(batch, n, 16, 64, dtype=torch.float16, device="cuda").transpose(1, 2) for n in lengths
    ]
    return *tensors, torch.empty(lengths[:2], dtype=torch.bool, device="cuda") if masked else None


def ran(inputs, calls=1):
    """The kernels of that many calls, each with how many it took in a row."""
    with sim.recording() as launches:
        for _ in range(calls):
            attention(*inputs)
    names = ["flash3" if each.name.endswith(".fwd") else each.name[6:].split("_")[0] for each in launches]
    return [(name, len([*row])) for name, row in itertools.groupby(names)]


def test_flash3_takes_the_large_calls_from_the_first_and_for_good():
    assert ran(image(577)) == [("flash", 1)]
    assert ran(image(8192), 300) == [("flash3", 300)]
    assert ran(image(8192, masked=True)) == [("efficient", 1)]


def test_a_few_queries_over_a_long_cache_stay_on_flash():
    assert ran(image(500_000, queries=64)) == [("flash", 1)]


@pytest.mark.parametrize("masked", [False, True])
def test_images_of_mixed_sizes_wait_for_no_plan(without_flash3, masked):
    for patches in range(600, 8101, 1500):
        assert ran(image(patches, masked=masked), LAYERS) == [("efficient" if masked else "flash", LAYERS)]


@pytest.mark.parametrize("masked", [False, True])
def test_a_shape_that_recurs_moves_to_cudnn_once(without_flash3, masked):
    (stand_in, waited), (then, _) = ran(image(8000, masked=masked), 8 * LAYERS)
    assert (stand_in, then) == ("efficient" if masked else "flash", "cudnn")
    assert waited > LAYERS
    assert ran(image(8008, masked=masked)) == [(stand_in, 1)]


@pytest.mark.parametrize("masked", [False, True])
def test_a_very_large_call_gets_cudnn_at_once(without_flash3, masked):
    assert ran(image(30_000, masked=masked)) == [("cudnn", 1)]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("queries", [1, 4])
def test_a_growing_cache_gets_no_plan(without_flash3, queries, masked):
    for keys in range(8000, 8003):
        ((kernel, _),) = ran(image(keys, masked=masked, queries=queries), 3 * LAYERS)
        assert kernel == ("efficient" if masked else "flash")


def test_threads_and_captures_do_not_change_the_choice(without_flash3):
    inputs = image(8000)
    expected = [ran(inputs, LAYERS) for _ in range(8)]
    sdpa.router.forget()
    for step in expected:
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(ran, inputs, LAYERS).result() == step
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            assert ran(inputs, LAYERS) == [(step[-1][0], LAYERS)]


def test_only_the_shapes_longest_unseen_are_forgotten(without_flash3, monkeypatch):
    monkeypatch.setattr(sdpa.recurrence, "MOST_SHAPES", 3)
    ran(image(8000), 8 * LAYERS)
    for others, kernel in ((2, "cudnn"), (2, "cudnn"), (3, "flash")):
        for other in range(others):
            ran(image(7000 + other))
        assert ran(image(8000)) == [(kernel, 1)]


def fail_with(monkeypatch, error):
    def fail(*args, **options):
        raise error

    monkeypatch.setattr(FLASH3, "flash_attn_with_kvcache", fail)


def test_a_call_that_flash3_refuses_goes_on_without_it(monkeypatch, caplog):
    with monkeypatch.context() as patch:
        fail_with(patch, RuntimeError("this build has no FP16"))
        assert ran(image(8192), 2) == [("flash", 2)]
    (warning,) = caplog.records
    assert "no FP16" in warning.message
    assert ran(image(8192)) == [("flash3", 1)]


def test_a_rank_that_runs_out_of_memory_does_not_change_its_kernel(monkeypatch):
    fail_with(monkeypatch, torch.OutOfMemoryError())
    with pytest.raises(torch.OutOfMemoryError):
        attention(*image(8192))


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setenv("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", "1")


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("batch", [1, 8])
def test_deterministic_inference_gives_any_batch_one_kernel(deterministic, monkeypatch, batch, masked):
    assert ran(image(1500, batch, masked)) == [("cudnn", 1)]
    assert ran(image(1500, batch, masked, queries=1)) == [("efficient", 1)]
    monkeypatch.setenv("SGLANG_GUARDS_SDPA", "no-cudnn")
    sdpa.router.forget()
    assert ran(image(1500, batch, masked)) == [("efficient", 1)]


@pytest.mark.parametrize("warn_only", [False, True])
def test_torchs_deterministic_mode_keeps_torchs_choice(warn_only):
    inputs = image(8192)
    assert ran(inputs) == [("flash3", 1)]
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        assert ran(inputs) == [("cudnn" if warn_only else "flash", 1)]
    finally:
        torch.use_deterministic_algorithms(False)
