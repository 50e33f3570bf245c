"""Run by test_routing.py in a process of its own: the simulated GPU and the policy stay for good."""

import contextlib
import importlib
import logging
import os
import threading

import pytest
import torch
from sglang_guards import sim
from sglang_guards.sdpa import status
from sglang_guards.sim import gaps
from sglang_guards.trace import events
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as attention

GPU = os.environ["SIMULATED_GPU"]
# A cuDNN with SM 10.7's fault, which that of torch 2.15 no longer has.
importlib.import_module("sglang_guards.sim.tensors.sdpa").cudnn_version = lambda: 92000
sim.install(GPU)
# The simulated GPU has to be there first, as a real one is.
sdpa = importlib.import_module("sglang_guards.sdpa")
sdpa.install()
router, kernels = sdpa.router, sdpa.kernels

CUDNN, FLASH = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION
EFFICIENT, MATH = SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH
ADDS_A_BATCH = torch.__version__ >= "2.14"
on_hopper = pytest.mark.skipif(GPU != "h100", reason="needs a working cuDNN")
on_sm107 = pytest.mark.skipif(GPU != "sm107", reason="needs a broken cuDNN")


@pytest.fixture(autouse=True)
def fresh_policy():
    router.forget()


def rand(*shape, dtype=torch.float16):
    return torch.randn(shape).to(dtype).cuda()


def image(patches):
    return [torch.empty(1, patches, 16, 64, dtype=torch.float16, device="cuda").transpose(1, 2)] * 3


def ran(function, *args, **kwargs):
    with sim.recording() as launches:
        function(*args, **kwargs)
    return launches[0].name.removeprefix("torch.").removesuffix("_attention") if launches else "math"


def stock(query, key, value, mask=None, gqa=False):
    return kernels.torchs_choice(kernels.Inputs(query, key, value, mask, 0.0, False, None, gqa))


def flags():
    names = ("cudnn", "flash", "mem_efficient", "math", "overrideable")
    return [getattr(torch._C, f"_get_{n}_sdp_enabled")() for n in names], torch._C._get_sdp_priority_order()


@contextlib.contextmanager
def disabled(*names):
    switches = [getattr(torch.backends.cuda, f"enable_{name}_sdp") for name in names]
    with contextlib.ExitStack() as stack:
        for switch in switches:
            switch(False)
            stack.callback(switch, True)
        yield


@on_sm107
def test_torch_crashes_where_the_policy_does_not():
    assert ran(attention, *image(4096)) == ran(sdpa.scaled_dot_product_attention, *image(4096)) == "flash"
    with pytest.raises(gaps.DeviceError, match="no attention plan"):
        stock(*image(4096))


@on_sm107
def test_only_cudnn_is_removed():
    assert ran(attention, *image(64), rand(64, 64)) == "efficient"
    for backend, name in ((FLASH, "flash"), (EFFICIENT, "efficient"), (MATH, "math")):
        with sdpa_kernel([CUDNN, backend], set_priority=True):
            assert ran(attention, *image(64)) == name


@on_sm107
def test_asking_for_the_broken_cudnn_is_a_clear_error(monkeypatch):
    with sdpa_kernel(CUDNN), pytest.raises(sdpa.BrokenCudnnError, match=r"SM 10\.7"):
        attention(*image(64))
    monkeypatch.setenv("SGLANG_GUARDS_SDPA", "cudnn")
    router.forget()
    before = flags()
    with pytest.raises(sdpa.BrokenCudnnError, match=r"SM 10\.7"):
        attention(*image(64))
    assert flags() == before


@on_sm107
def test_torchs_own_modules_are_covered():
    layer = torch.nn.MultiheadAttention(64, 2, device="cuda", dtype=torch.float16).requires_grad_(False)
    tokens = rand(8, 1, 64)
    assert ran(layer, tokens, tokens, tokens, need_weights=False) == "flash"
    assert ran(attention, *image(64), causal_upper_left(64, 64)) == "flash"
    assert ran(sdpa.scaled_dot_product_attention, *image(64), causal_upper_left(64, 64)) == "flash"


@on_hopper
def test_decode_leaves_cudnn():
    query, cache = rand(1, 8, 1, 16), rand(1, 2, 9, 16)
    assert ran(stock, query, cache, cache, gqa=True) == "cudnn"
    assert ran(attention, query, cache, cache, enable_gqa=True) == "flash"


@pytest.mark.parametrize("queries", [1, 8])
def test_a_disabled_backend_stays_disabled(queries):
    query, cache = rand(1, 2, queries, 16), rand(1, 2, 8, 16)
    with disabled("flash"):
        assert ran(attention, query, cache, cache) == "efficient"
    with disabled("flash", "mem_efficient"):
        assert ran(attention, query, cache, cache) == "math"
    with sdpa_kernel(EFFICIENT):
        assert ran(attention, query, cache, cache) == "efficient"
    with sdpa_kernel([MATH, FLASH], set_priority=True):
        assert ran(attention, query, cache, cache) == "math"
    with sdpa_kernel(FLASH), pytest.raises(RuntimeError, match="No available kernel"):
        attention(query, cache, cache, rand(queries, 8))


@on_hopper
@pytest.mark.parametrize("queries", [1, 8])
def test_a_request_for_cudnn_is_honoured(monkeypatch, queries):
    query, cache = rand(1, 2, queries, 16), rand(1, 2, 8, 16)
    for backends in ([CUDNN], [CUDNN, FLASH, EFFICIENT, MATH]):
        with sdpa_kernel(backends, set_priority=True):
            assert ran(attention, query, cache, cache) == "cudnn"
    monkeypatch.setenv("SGLANG_GUARDS_SDPA", "cudnn")
    router.forget()
    assert ran(attention, query, cache, cache) == "cudnn"
    with sdpa_kernel([FLASH, CUDNN], set_priority=True):
        assert ran(attention, query, cache, cache) == "cudnn"
    with disabled("cudnn"):
        assert ran(attention, query, cache, cache) == "flash"
        assert ran(attention, query, cache, cache, rand(queries, 8)) == "efficient"


def test_a_mistyped_setting_stops_the_install(monkeypatch):
    monkeypatch.setenv("SGLANG_GUARDS_SDPA", "on")
    with pytest.raises(ValueError, match="SGLANG_GUARDS_SDPA is 'on'"):
        sdpa.install()


def test_another_thread_sees_torchs_flags_unchanged_during_a_call():
    attention(*image(64))  # Torch sets its order at its first choice.
    before, seen = flags(), []

    def look(event):
        thread = threading.Thread(target=lambda: seen.append(flags()))
        thread.start()
        thread.join()

    events.listeners.append(look)
    try:
        attention(*image(64))
        attention(*image(64), rand(64, 64))
    finally:
        events.listeners.remove(look)
    assert seen == [before, before]


def keep(*shape):
    mask = torch.rand(shape) > 0.4
    mask[..., 0] = True
    return mask.cuda()


@pytest.mark.parametrize(
    ("query", "key", "value_width", "mask", "options", "backend"),
    [
        ((2, 4, 5, 16), (2, 4, 5, 16), 16, None, {"is_causal": True, "scale": 0.5}, "flash"),
        ((2, 4, 1, 12), (2, 2, 5, 12), 12, None, {}, "flash"),
        ((4, 5, 16), (4, 5, 16), 16, None, {}, "flash" if ADDS_A_BATCH else "math"),
        ((4, 5, 16), (4, 5, 16), 16, lambda: keep(4, 5, 5), {}, "efficient" if ADDS_A_BATCH else "math"),
        ((2, 4, 3, 16), (2, 2, 5, 16), 16, None, {"is_causal": True}, "efficient"),
        ((2, 4, 1, 16), (2, 2, 5, 16), 16, None, {"is_causal": True}, "efficient"),
        ((2, 4, 3, 16), (2, 2, 5, 16), 8, None, {}, "efficient"),
        ((2, 4, 3, 16), (2, 2, 5, 16), 16, lambda: keep(2, 1, 3, 5), {}, "efficient"),
        ((2, 4, 1, 16), (2, 2, 5, 16), 16, lambda: keep(1, 5), {}, "efficient"),
        ((2, 4, 1, 16), (2, 2, 5, 16), 16, lambda: rand(2, 4, 1, 5), {}, "efficient"),
        ((2, 4, 3, 12), (2, 4, 5, 12), 12, lambda: keep(3, 5), {}, "math"),
        ((2, 4, 3, 16), (2, 4, 8, 16), 16, lambda: rand(8, 3).T, {}, "math"),
        ((2, 4, 3, 16), (2, 4, 8, 16), 16, lambda: rand(3, 1), {}, "efficient"),
        ((2, 4, 3, 16), (2, 4, 5, 16), 16, lambda: rand(3, 5, dtype=torch.float32), {}, "math"),
        ((2, 4, 3, 16), (1, 4, 5, 16), 16, None, {}, "math"),
    ],
)
def test_calls_off_cudnn_give_the_same_values(query, key, value_width, mask, options, backend):
    inputs = [rand(*query), rand(*key), rand(*key[:-1], value_width), *([mask()] if mask else [])]
    options = options | {"enable_gqa": True}
    assert ran(attention, *inputs, **options) == backend
    on_host = [t.cpu().float() if t.is_floating_point() else t.cpu() for t in inputs]
    expected = attention(*on_host, **options)
    assert query[-1] % 8 or attention(*inputs, **options).is_contiguous()
    torch.testing.assert_close(attention(*inputs, **options).cpu().float(), expected, atol=5e-3, rtol=5e-3)


def test_a_call_that_torch_gives_its_math_kernel_stays_there():
    query, cache = rand(1, 4, 3, 16, dtype=torch.float32), rand(1, 2, 5, 16, dtype=torch.float32)
    assert ran(stock, query, cache, cache, gqa=True) == "math"
    assert ran(attention, query, cache, cache, enable_gqa=True) == "math"


def test_bad_and_empty_calls_end_as_in_torch():
    query = rand(1, 2, 4, 16)
    with pytest.raises(RuntimeError, match="same dtype"):
        attention(query, query.float(), query)
    with pytest.raises(RuntimeError, match="attn_mask dtype"):
        attention(query, query, query, torch.ones(4, 4, dtype=torch.int64).cuda())
    with pytest.raises(RuntimeError, match="must match"):
        attention(rand(1, 4, 4, 16), query, query)
    for shape in ((0, 2, 1, 16), (1, 2, 0, 16)):
        assert attention(*[rand(*shape)] * 3).shape == shape


def test_cpu_calls_keep_their_gradients():
    inputs = [torch.randn(1, 2, 3, 4, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradcheck(attention, inputs)


@pytest.fixture
def compiler(monkeypatch):
    # It saves the GPU's random state, which the simulation does not have.
    monkeypatch.setattr(torch.cuda, "get_rng_state", torch.get_rng_state)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda *_: None)
    torch.compiler.reset()


@torch.no_grad()
def test_one_dynamic_graph_serves_boolean_masks_of_any_length(compiler):
    compiled = torch.compile(lambda x, mask: attention(x, x, x, mask), backend="aot_eager", dynamic=True)
    for index, patches in enumerate((301, 4096, 4099)):
        mask = torch.empty(patches, patches, dtype=torch.bool, device="cuda")
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert ran(compiled, image(patches)[0], mask) == "efficient"


@pytest.mark.parametrize(
    "function", [attention, sdpa.scaled_dot_product_attention], ids=["installed", "called"]
)
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_graphs(compiler, function, context, dynamic):
    compiled = torch.compile(
        lambda x: function(x, x, x), backend="aot_eager", fullgraph=True, dynamic=dynamic
    )
    with context():
        assert ran(compiled, image(4096)[0]) == ("cudnn" if GPU == "h100" and not dynamic else "flash")


def test_graphs_cached_without_the_policy_are_not_reused():
    assert "sglang-guards-sdpa" in torch.compiler.config.cache_key_tag


def test_a_decision_is_logged_once(caplog):
    with caplog.at_level(logging.INFO):
        for patches in (4096, 4096, 4100):
            attention(*image(patches))
    (record,) = caplog.records
    assert ("flash: SM 10.7" if GPU == "sm107" else "FlashAttention 3: the call is large") in record.message
    assert record.levelname == ("WARNING" if GPU == "sm107" else "INFO")


def test_status_shows_this_machines_rules(monkeypatch):
    monkeypatch.setenv("SGLANG_GUARDS_SDPA", "auto")
    monkeypatch.setattr(status, "_may_have_gpu", lambda: True)
    text = status.render(status.survey())
    assert ("SDPA on SM 10.7" in text and "broken" in text) == (GPU == "sm107")
    assert ("SDPA on SM 9.0" in text and "growing KV" in text) == (GPU == "h100")


def test_a_small_call_is_logged_with_the_weightier_reason(caplog):
    with caplog.at_level(logging.INFO):
        assert ran(attention, *image(64)) == "flash"
    assert ("cannot build" if GPU == "sm107" else "too small") in caplog.text


@pytest.mark.parametrize("masked", [False, True])
def test_a_series_keeps_no_verdict_that_a_length_changes(masked):
    """Flash takes a causal call only with as many queries as keys, and a mask has to fit each call."""
    for queries, keys, backend in (
        (8, 8, "flash"),
        (4, 8, "efficient"),
        (16, 16, "flash"),
        (16, 8, "efficient"),
    ):
        inputs = [rand(1, 2, length, 16) for length in (queries, keys, keys)]
        options = {"attn_mask": rand(queries, keys)} if masked else {"is_causal": True}
        assert ran(attention, *inputs, **options) == ("efficient" if masked else backend)
    with pytest.raises(RuntimeError):
        attention(*inputs, rand(16, 7))


@pytest.mark.parametrize("value", ["0", "1"])
def test_the_setting_for_shared_plans_stops_nothing(monkeypatch, value):
    monkeypatch.setenv("SGLANG_GUARDS_SDPA_SHARE_PLANS", value)
    sdpa.install()
    assert ran(attention, *image(64)) == "flash"


@on_hopper
def test_a_series_leaves_the_math_kernel_once_its_calls_are_large():
    chosen = [ran(attention, *image(patches), scale=-1.0) for patches in (64, 1500, 64)]
    assert chosen == ["math", "cudnn", "math"]


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_a_masked_call_with_two_axes_is_left_to_torch(place):
    rows, mask = torch.randn(5, 16).to(place), torch.ones(5, 5, dtype=torch.bool).tril().to(place)
    assert torch.equal(attention(rows, rows, rows, mask), stock(rows, rows, rows, mask))


@pytest.fixture
def efficient_calls(monkeypatch):
    calls, kernel = [], sdpa.private_api.efficient_attention

    def note(*args, **options):
        calls.append(args)
        return kernel(*args, **options)

    monkeypatch.setattr(sdpa.private_api, "efficient_attention", note)
    return calls


def test_heads_that_share_their_keys_avoid_the_efficient_kernels_shortcut(efficient_calls):
    for cache in (rand(1, 1, 72, 16).expand(1, 4, 72, 16), rand(1, 4, 72, 16)):
        attention(rand(1, 4, 65, 16), cache, cache, rand(65, 72))
    assert [with_statistics for *_, with_statistics, _, _ in efficient_calls] == [True, False]


def test_an_expanded_mask_is_copied_once(efficient_calls):
    attention(*[rand(2, 4, 9, 16)] * 3, rand(9, 9).expand(2, 4, 9, 9))
    ((_, _, _, bias, *_),) = efficient_calls
    assert bias.stride() == (0, 0, 16, 1)


def test_a_large_cache_is_not_repeated_for_each_head(efficient_calls):
    query, cache = image(8)[0], image(20_000)[0][:, :4]
    attention(query, cache, cache, rand(8, 20_000), enable_gqa=True)
    assert [key.data_ptr() for _, key, *_ in efficient_calls] == [cache.data_ptr()] * 4


def test_a_mask_with_unaligned_rows_is_copied_in_pieces(efficient_calls):
    attention(*image(4099), torch.empty(4099, 4099, dtype=torch.float16, device="cuda"))
    biases = [bias for _, _, _, bias, *_ in efficient_calls]
    assert sum(bias.shape[2] for bias in biases) == 4099
    assert all(bias.untyped_storage().nbytes() <= sdpa.pieces.SPARE_BYTES for bias in biases)


def test_a_mask_with_aligned_rows_is_not_copied(efficient_calls):
    attention(*image(4096), mask := torch.empty(4096, 4096, dtype=torch.float16, device="cuda"))
    assert [bias.data_ptr() for _, _, _, bias, *_ in efficient_calls] == [mask.data_ptr()]


@on_hopper
def test_a_call_that_cannot_be_cut_small_enough_stays_on_cudnn():
    mask = torch.empty(4099, 4099, dtype=torch.float16, device="cuda")
    assert ran(attention, *image(4099), mask, is_causal=True) == "cudnn"


def test_cudnn_hides_a_key_as_this_torch_does(monkeypatch):
    monkeypatch.setattr(sdpa.private_api, "cudnn_attention", lambda query, key, value, bias, *_, **__: [bias])
    inputs = *[rand(1, 1, 2, 16)] * 3, torch.tensor([[True, False]]).cuda(), 0.0, False, None, False
    hidden = -torch.inf if torch.__version__ >= "2.13" else -65504
    assert kernels.cudnn(kernels.Inputs(*inputs)).tolist() == [[0, hidden]]
