"""How the fastest kernel is found. Run by test_routing.py in a process of its own, on a simulated GPU.

That GPU has no speed, so each kernel here only moves a clock on, by a time that the test sets.
"""

import collections
import importlib
import itertools
import os
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from sglang_guards import sim
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attention

sim.install(os.environ["SIMULATED_GPU"])
# This imports FlashInfer, which must not meet the stand-in frontend.
importlib.import_module("sgl_kernel.flash_attn")
sys.path.append(str(Path(__file__).with_name("frontend")))
sdpa = importlib.import_module("sglang_guards.sdpa")
sdpa.install()
router, rivals, kernels, builder = sdpa.router, sdpa.rivals, sdpa.kernels, sdpa.plans.builder
builder._start_cudnn = lambda index: None


class Gpu:
    def __init__(self):
        self.seconds = {"flash": 3e-3, "efficient": 9e-3, "flash3": 1e-3, "shared": 2e-3, "own": 1.5e-3}
        self.seconds["torch"] = 1.5e-3
        self.clock, self.ran, self.builds = 0.0, [], []
        self.cpu_clock, self.cpu_seconds = 0.0, {}
        self.is_behind, self.builds_at_once, self.agrees = False, True, True

    def kernel(self, name):
        def run(x):
            self.clock += self.seconds[name]
            self.cpu_clock += self.cpu_seconds.get(name, 0)
            self.ran.append(name)
            return x.query

        run.__name__ = name
        return run

    def build(self, spec, index):
        self.builds.append((spec, Future()))
        if self.builds_at_once:
            self.builds[-1][1].set_result(b"")
        return self.builds[-1][1]

    def serve(self, sizes, calls=32, mask=False, **options):
        """The kernels that ran for the last size."""
        for patches in sizes:
            self.ran.clear()
            inputs = image(patches, mask)
            for _ in range(calls):
                attention(*inputs, **options)
        return collections.Counter(self.ran)

    def winner(self, sizes, **options):
        return self.serve(sizes, **options).most_common(1)[0][0]


def image(patches, mask=False):
    tensors = [torch.empty(1, patches, 16, 64, dtype=torch.float16, device="cuda").transpose(1, 2)] * 3
    return *tensors, torch.empty(patches, patches, dtype=torch.bool, device="cuda") if mask else None


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()

    class Event:
        def __init__(self, enable_timing): ...

        def record(self, stream):
            self.at = gpu.clock

        def query(self):
            return not gpu.is_behind

        def elapsed_time(self, end):
            assert self.query()
            return (end.at - self.at) * 1e3

    router.forget()
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", None)
    for name, runs in (("flash", "flash"), ("efficient", "efficient"), ("torchs_choice", "torch")):
        monkeypatch.setattr(kernels, name, gpu.kernel(runs))
    monkeypatch.setattr(sdpa.flash3, "prepare", lambda like: gpu.kernel("flash3"))
    monkeypatch.setattr(builder, "start", gpu.build)
    monkeypatch.setattr(rivals, "Plan", lambda built, index: "loaded")
    monkeypatch.setattr(
        rivals, "PlannedCall", lambda plan, fit, like: gpu.kernel("shared" if fit.spec.any_length else "own")
    )
    monkeypatch.setattr(sdpa.observer, "time", SimpleNamespace(perf_counter=lambda: gpu.cpu_clock))
    monkeypatch.setattr(sdpa.observer, "_sample", lambda result: None)
    monkeypatch.setattr(sdpa.observer, "_agree", lambda *_: gpu.agrees)
    return gpu


@pytest.fixture
def no_flash3(monkeypatch):
    monkeypatch.setattr(sdpa.flash3, "library", lambda: None)


MIXED, ONE_SIZE = range(5000, 5020), [5000] * 40


@pytest.mark.parametrize("fastest", ["flash", "flash3", "shared"])
def test_the_kernel_that_is_timed_fastest_wins(gpu, fastest):
    gpu.seconds[fastest] = 0.5e-3
    assert gpu.serve(MIXED) == {fastest: 32}


def test_a_kernel_that_is_slow_to_launch_loses(gpu):
    gpu.cpu_seconds["flash3"] = 2.5e-3
    assert gpu.winner(MIXED) == "shared"


def test_a_warmup_on_zeros_proves_no_rival(gpu):
    gpu.agrees = None
    assert gpu.winner(MIXED) == "flash"
    gpu.agrees = True
    assert gpu.winner(range(5020, 5040)) == "flash3"


def test_each_size_has_its_own_winner(gpu):
    assert gpu.winner(MIXED) == "flash3"
    gpu.seconds["flash"] = 0.5e-3
    assert gpu.winner(range(2600, 2605)) == "flash"
    assert gpu.winner([5100]) == "flash3"


def test_a_rematch_mends_a_wrong_choice(gpu):
    assert gpu.winner(MIXED) == "flash3"
    gpu.seconds["flash3"] = 5e-3
    assert gpu.winner(range(5020, 5060)) == "shared"


def test_flash_serves_until_the_plan_is_there(gpu, no_flash3):
    gpu.builds_at_once = False
    assert gpu.serve(MIXED) == {"flash": 32}
    ((spec, plan),) = gpu.builds
    plan.set_result(b"")
    assert spec.any_length and gpu.winner(range(5020, 5030)) == "shared"


def test_a_shape_that_stays_gets_its_own_plan_and_others_keep_the_shared_one(gpu, no_flash3):
    assert gpu.winner(ONE_SIZE) == "own"
    assert gpu.serve([5001]) == {"shared": 32}


def test_a_mask_gets_a_plan_for_each_doubling_of_its_length(gpu):
    gpu.seconds = {name: seconds / 4 for name, seconds in gpu.seconds.items()}
    assert gpu.winner(range(4080, 4096), mask=True) == "shared"
    gpu.builds_at_once = False
    assert gpu.serve(range(4097, 4104), mask=True) == {"efficient": 32}
    assert [spec.bias[0] for spec, _ in gpu.builds] == [(1, 1, 4096, 4096), (1, 1, 8192, 8192)]


def test_rare_calls_earn_nothing(gpu):
    gpu.seconds["flash"] = 1e-5
    assert gpu.serve([5000], calls=100) == {"flash": 100} and not gpu.builds


def test_no_call_waits_for_a_gpu_that_is_behind(gpu):
    gpu.is_behind = True
    assert gpu.serve(MIXED) == {"flash": 32}
    gpu.is_behind = False
    assert gpu.winner(MIXED) == "flash3"


def test_a_kernel_is_loaded_when_little_is_queued_or_else_in_the_end(gpu, no_flash3):
    gpu.builds_at_once = False
    gpu.serve(MIXED)
    (rival,) = rivals.card(0).sorts[rivals.SHARED_PLAN].values()
    gpu.is_behind = True
    gpu.builds[0][1].set_result(b"")
    gpu.serve(range(5020, 5026))
    assert rival.stage is rivals.Stage.BUILDING
    gpu.serve(range(5026, 5032))
    assert rival.stage is rivals.Stage.UNCHECKED


def test_a_rival_that_disagrees_never_serves(gpu, caplog):
    gpu.agrees = False
    gpu.serve(range(5000, 5015), calls=16)
    assert gpu.serve(range(5015, 5030), calls=16) == {"flash": 16}
    assert caplog.text.count("its result differs") == 2


def test_a_rival_that_fails_later_hands_its_call_back(gpu, caplog):
    assert gpu.winner(MIXED) == "flash3"
    del gpu.seconds["flash3"]
    assert gpu.serve([5000], calls=3) == {"flash": 3}
    assert caplog.text.count("does without FlashAttention 3") == 1
    assert gpu.winner(range(5020, 5030)) == "shared"


@pytest.mark.parametrize("trouble", ["no frontend", "no plan"])
def test_torchs_plan_is_the_last_resort_for_a_shape_that_stays(gpu, no_flash3, monkeypatch, trouble):
    if trouble == "no frontend":
        monkeypatch.setattr(builder, "frontend", lambda: None)
    else:
        monkeypatch.setattr(rivals, "Plan", None)
    assert gpu.serve(MIXED) == {"flash": 32}
    assert gpu.winner(ONE_SIZE) == "torch"


def test_no_call_waits_for_torchs_plan_while_a_rival_is_left(gpu, monkeypatch):
    monkeypatch.setattr(builder, "frontend", lambda: None)
    assert gpu.winner(ONE_SIZE) == "flash3" and not rivals.card(0).sorts[rivals.TORCHS_PLAN]


def test_plans_and_history_are_bounded(gpu, no_flash3, monkeypatch):
    monkeypatch.setattr(sdpa.fastest, "MOST_SHAPES", 10)
    gpu.seconds = {name: seconds * 100 for name, seconds in gpu.seconds.items()}
    gpu.serve(range(5000, 5100), calls=62)
    assert len(gpu.builds) == 1 + rivals.MOST_OF_A_SORT
    (series,) = router._kernels.values()
    assert len(series._seconds_by_shape) == 10 and len(series._prepared) <= 64


def test_threads_share_what_was_learnt(gpu):
    gpu.serve(MIXED)
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(gpu.serve, [5000]).result() == {"flash3": 32}


@pytest.mark.parametrize(("sizes", "captured"), [(MIXED, "flash"), (ONE_SIZE, "own")])
def test_a_capture_times_nothing_and_takes_no_shared_plan(gpu, no_flash3, monkeypatch, sizes, captured):
    gpu.serve(sizes)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    monkeypatch.setattr(torch.cuda, "Event", None)
    assert gpu.serve([5000], calls=2000) == {captured: 2000}


@pytest.mark.parametrize(
    ("name", "value"), [("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", "1"), ("SGLANG_GUARDS_SDPA", "no-cudnn")]
)
def test_these_settings_keep_one_kernel(gpu, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert gpu.serve(ONE_SIZE) == {"flash": 32} and not gpu.builds


def test_sharing_can_be_switched_off(gpu, no_flash3, monkeypatch):
    monkeypatch.setenv("SGLANG_GUARDS_SDPA_SHARE_PLANS", "0")
    assert gpu.serve(MIXED) == {"flash": 32} and not gpu.builds


def test_a_winner_gives_way_to_the_callers_flags_and_to_gradients(gpu, monkeypatch):
    assert gpu.winner(MIXED) == "flash3"
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert gpu.serve([5000]) == {"torch": 32}
    assert gpu.serve([5000], dropout_p=0.1) == {"flash": 32}
    attention(*(t.requires_grad_() for t in image(5000)[:3]))
    assert gpu.ran[-1] == "flash"
    monkeypatch.setenv("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", "1")
    assert gpu.serve([5000]) == {"flash": 32}


def small_call():
    return kernels.Inputs(
        *[torch.randn(1, 9, 2, 16).half().cuda().transpose(1, 2)] * 3, None, 0.0, False, None, False
    )


def test_sglangs_flash_attention_3_takes_the_call():
    with sim.recording() as launches:
        output = sdpa.flash3.prepare(x := small_call())(x)
    assert [launch.name for launch in launches] == ["sgl_kernel.fwd"]
    assert output.stride() == x.query.stride()


def test_flash_attention_3_comes_from_its_own_package_where_there_is_one(monkeypatch):
    for own, expected in ((pytest, pytest), (None, sys.modules["sgl_kernel.flash_attn"])):
        monkeypatch.setitem(sys.modules, "sgl_fa3", own)
        assert sdpa.flash3.library.__wrapped__() is expected


def test_a_failed_build_is_told_with_its_cause(monkeypatch):
    monkeypatch.setenv("FRONTEND_REFUSES", "no engine")
    with pytest.raises(RuntimeError, match=r"(?s)status 1: .*no engine"):
        builder.start(sdpa.plans.layout.for_any_length(small_call()).spec, 0).result()


@pytest.mark.parametrize(("setting", "starts"), [("auto", [0]), ("no-cudnn", [])])
def test_cudnn_starts_with_the_first_call_however_small(gpu, monkeypatch, setting, starts):
    monkeypatch.setenv("SGLANG_GUARDS_SDPA", setting)
    monkeypatch.setattr(builder, "get_ready", (started := []).append)
    attention(*small_call()[:3])
    assert started == starts


def test_two_plans_are_built_at_a_time(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(builder, "_slots", threading.Semaphore(builder.AT_ONCE))
    monkeypatch.setattr(builder, "_build", lambda spec, index: release.wait())
    assert [builder.start(None, 0) is None for _ in range(3)] == [False, False, True]
    release.set()


@pytest.mark.parametrize(("place", "change"), itertools.product([0, 2000, -1], [0, 30, torch.nan]))
def test_results_are_compared_from_end_to_end(place, change):
    expected = torch.ones(4000, dtype=torch.bfloat16)
    expected[1:3] = torch.tensor([0, torch.nan])  # Queries that see no key
    got, answers = torch.ones_like(expected), []
    got[place] += change
    observer = sdpa.observer.Observer(0)
    observer.compare(got.cuda(), expected.cuda(), answers.append)
    observer.collect()
    assert answers == [change == 0]
