"""Run by test_sdpa.py in a process of its own, since the policy cannot be uninstalled."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sglang_guards import sdpa
from sglang_guards.sdpa import flash3, kernels, router
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attention

HALF, BF16, FP32 = torch.float16, torch.bfloat16, torch.float32
TOLERANCE = {HALF: 2e-3, BF16: 1e-2, FP32: 1e-4}


@pytest.fixture(autouse=True)
def fresh_policy():
    sdpa.install()
    router.forget()


def rand(*shape, dtype=BF16):
    return torch.randn(shape, device="cuda").to(dtype)


def keep(*shape):
    mask = torch.rand(shape, device="cuda") > 0.4
    mask[..., 0] = True
    return mask


def image(patches, heads=16, dtype=BF16):
    return [rand(1, patches, n, 64, dtype=dtype).transpose(1, 2) for n in (16, heads, heads)]


def reference(query, key, value, mask=None, is_causal=False, scale=None, enable_gqa=False):
    """From the definition, in FP32."""
    key, value = (t.float().repeat_interleave(query.shape[-3] // t.shape[-3], -3) for t in (key, value))
    scores = query.float() @ key.mT * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device="cuda").tril()
    if mask is not None:
        scores = scores.masked_fill(~mask, -torch.inf) if mask.dtype is torch.bool else scores + mask
    return scores.softmax(-1) @ value


def assert_close(output, expected, dtype=BF16):
    assert (output.shape, output.dtype) == (expected.shape, dtype)
    assert (output.float() - expected).norm() / expected.norm() < TOLERANCE[dtype]


def run(function, *args, **kwargs):
    """The output, and the backend that made it. The profiler does not change what the policy sees."""
    with torch.autograd.profiler.profile() as profile:
        output = function(*args, **kwargs)
    names = {event.name for event in profile.function_events}
    ran = [b for b in ("cudnn", "flash", "efficient") if f"aten::_scaled_dot_product_{b}_attention" in names]
    others = {"aten::_scaled_dot_product_attention_math": "math"}
    ran += [others.get(name, "flash3") for name in names if name in others or name.endswith("::fwd")]
    return output, "+".join(ran)


def stock(query, key, value, mask=None, gqa=False):
    return kernels.torchs_choice(kernels.Inputs(query, key, value, mask, 0.0, False, None, gqa))


ADDS_A_BATCH = torch.__version__ >= "2.14"
CASES = [
    ((2, 8, 301, 64), (2, 8, 301, 64), 64, None, {}, "flash"),
    ((2, 8, 301, 72), (2, 2, 301, 72), 72, None, {"is_causal": True, "scale": 0.2}, "flash"),
    ((3, 32, 1, 128), (3, 8, 777, 128), 128, None, {}, "flash"),
    ((2, 8, 1, 20), (2, 2, 301, 20), 20, None, {}, "flash"),
    ((8, 301, 64), (8, 301, 64), 64, None, {}, "flash" if ADDS_A_BATCH else "math"),
    ((8, 301, 64), (8, 301, 64), 64, lambda: keep(8, 301, 301), {}, "efficient" if ADDS_A_BATCH else "math"),
    ((1, 8, 301, 64), (1, 8, 301, 64), 64, lambda: keep(1, 301, 301), {}, "efficient"),
    ((2, 8, 37, 64), (2, 2, 301, 64), 64, None, {"is_causal": True}, "efficient"),
    ((2, 8, 37, 192), (2, 2, 301, 192), 128, None, {}, "efficient"),
    ((2, 8, 37, 64), (2, 2, 301, 64), 64, lambda: keep(2, 1, 37, 301), {}, "efficient"),
    ((2, 32, 1, 128), (2, 8, 777, 128), 128, lambda: keep(1, 777), {}, "efficient"),
    ((2, 32, 1, 128), (2, 8, 777, 128), 128, lambda: keep(2, 32, 1, 777), {}, "efficient"),
    ((2, 8, 37, 20), (2, 8, 301, 20), 20, lambda: keep(37, 301), {}, "math"),
    ((2, 8, 37, 64), (2, 8, 304, 64), 64, lambda: keep(304, 37).T, {}, "math"),
    ((2, 8, 37, 64), (2, 2, 301, 64), 64, lambda: rand(37, 301, dtype=HALF).float(), {}, "math"),
]


@pytest.mark.parametrize("dtype", [HALF, BF16], ids=str)
@pytest.mark.parametrize(("query", "key", "value_width", "mask", "options", "backend"), CASES)
def test_new_shapes_match_fp32_without_cudnn(query, key, value_width, mask, options, backend, dtype):
    inputs = [rand(*shape, dtype=dtype) for shape in (query, key, (*key[:-1], value_width))]
    inputs += [mask()] if mask else []
    output, ran = run(attention, *inputs, enable_gqa=True, **options)
    assert_close(output, reference(*inputs, **options), dtype)
    assert ran == backend


def test_heads_that_share_their_keys_get_the_last_query_right():
    cache = rand(1, 1, 301, 64).expand(1, 8, 301, 64)
    inputs = rand(1, 8, 65, 64), cache, cache, keep(65, 301)
    assert_close(attention(*inputs)[:, :, -1], reference(*inputs)[:, :, -1])


def test_float32_groups_stay_on_the_math_kernel():
    inputs = [rand(2, heads, 301, 64, dtype=FP32) for heads in (8, 2, 2)]
    output, ran = run(attention, *inputs, enable_gqa=True)
    assert_close(output, reference(*inputs), FP32)
    assert ran == "math"


@pytest.mark.parametrize("masked", [False, True])
def test_gradients_match_fp32(masked):
    inputs = [rand(2, heads, 301, 64).requires_grad_() for heads in (8, 2, 2)]
    mask, upstream = keep(301, 301) if masked else None, rand(2, 8, 301, 64)
    got = torch.autograd.grad(attention(*inputs, mask, enable_gqa=True), inputs, upstream)
    for ours, expected in zip(
        got, torch.autograd.grad(reference(*inputs, mask), inputs, upstream), strict=True
    ):
        assert_close(ours, expected.float())


@pytest.mark.parametrize(
    "caches",
    [
        lambda: (rand(2, 8, 99, 128), rand(2, 8, 99, 64)),
        lambda: (rand(1, 8, 99, 128), rand(1, 8, 99, 128)),
        lambda: (rand(2, 8, 128, 99).mT, rand(2, 8, 99, 128)),
        lambda: (rand(2, 8, 99, 128), rand(2, 4, 99, 128)),
        lambda: (rand(8, 99, 128), rand(8, 99, 128)),
    ],
    ids=["narrow values", "one cache for the batch", "transposed keys", "other value heads", "no batch"],
)
def test_a_decode_step_that_flash_cannot_take_goes_elsewhere(caches):
    query, cache = rand(2, 32, 1, 128), rand(2, 8, 99, 128)
    attention(query, cache, cache, enable_gqa=True)
    inputs = query, *caches()
    assert_close(attention(*inputs, enable_gqa=True), reference(*inputs))


def test_torch_alone_decodes_on_cudnn():
    query, cache = rand(1, 32, 1, 128), rand(1, 8, 513, 128)
    assert run(stock, query, cache, cache, gqa=True)[1] == "cudnn"


@pytest.mark.parametrize("mask", [None, lambda: keep(37, 301), lambda: rand(37, 301)])
def test_a_request_for_cudnn_is_honoured(monkeypatch, mask):
    inputs = [rand(2, 8, 37, 64), rand(2, 2, 301, 64), rand(2, 2, 301, 64), mask and mask()]
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        by_context = run(attention, *inputs, enable_gqa=True)
    monkeypatch.setenv("SGLANG_GUARDS_SDPA", "cudnn")
    router.forget()
    for output, ran in (by_context, run(attention, *inputs, enable_gqa=True)):
        assert_close(output, reference(*inputs))
        assert ran == "cudnn"


def test_an_fp32_mask_is_read_as_such():
    inputs = [*image(4099), rand(4099, 4099).float()]
    assert_close(attention(*inputs), reference(*inputs))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        assert_close(attention(*inputs), reference(*inputs))


@pytest.mark.parametrize("queries", [1, 37])
def test_a_disabled_backend_stays_disabled(queries):
    inputs = [rand(2, 8, length, 64) for length in (queries, 301, 301)]
    for backend, name in ((SDPBackend.EFFICIENT_ATTENTION, "efficient"), (SDPBackend.MATH, "math")):
        with sdpa_kernel(backend):
            assert run(attention, *inputs, enable_gqa=True)[1] == name


def test_deterministic_inference_gives_the_same_bits_after_any_history(monkeypatch):
    inputs = image(8192)
    monkeypatch.setenv("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", "1")
    first = attention(*inputs)
    assert all(torch.equal(attention(*inputs), first) for _ in range(400))


@pytest.mark.parametrize(
    "function", [attention, sdpa.scaled_dot_product_attention], ids=["installed", "called"]
)
def test_autocast(function):
    inputs = image(301, dtype=FP32)
    with torch.autocast("cuda", BF16):
        assert_close(function(*inputs), reference(*inputs))


@pytest.mark.parametrize(
    "function", [attention, sdpa.scaled_dot_product_attention], ids=["installed", "called"]
)
@pytest.mark.parametrize(("dynamic", "backend"), [(False, "cudnn"), (True, "flash")])
@torch.inference_mode()
def test_torch_compile(function, dynamic, backend):
    torch.compiler.reset()
    compiled, inputs = torch.compile(lambda *x: function(*x), fullgraph=True, dynamic=dynamic), image(4001)
    compiled(*inputs)
    output, ran = run(compiled, *inputs)
    assert_close(output, reference(*inputs))
    assert ran == backend


@pytest.mark.parametrize("mask", [keep, rand])
@torch.inference_mode()
def test_a_dynamic_graph_takes_a_mask_of_any_length(mask):
    torch.compiler.reset()
    compiled = torch.compile(lambda *x: attention(*x), fullgraph=True, dynamic=True)
    for patches in (301, 1024, 1030):
        inputs = *image(patches), mask(patches, patches)
        assert_close(compiled(*inputs), reference(*inputs))


@pytest.fixture(params=["flash3", "cudnn"])
def faster(request, monkeypatch):
    """The kernel that a large shape ends up on."""
    if request.param == "cudnn":
        monkeypatch.setattr(flash3, "library", lambda: None)
    elif flash3.library() is None:
        pytest.skip("FlashAttention 3 is not installed")
    return request.param


def test_a_faster_kernel_takes_over_on_any_stream_and_never_waits(faster):
    inputs = image(6001, heads=4)
    for _ in range(1000):
        attention(*inputs, enable_gqa=True)
    assert run(attention, *inputs, enable_gqa=True)[1] == faster
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        # Taking new memory can make CUDA wait, whatever the kernel.
        torch.empty(1 << 28, device="cuda"), torch.empty(1, device="cuda")
        torch.cuda._sleep(2 * 10**9)
        inputs[0].normal_()
        output = attention(*inputs, enable_gqa=True)
        assert not stream.query()
        assert_close(output, reference(*inputs))


@pytest.mark.parametrize("calls_before", [1, 1000])
def test_a_graph_gives_the_bits_of_the_call_before_its_capture(faster, calls_before):
    inputs, graph = image(6001), torch.cuda.CUDAGraph()
    for _ in range(calls_before):
        eager = attention(*inputs)
    with torch.cuda.graph(graph):
        for _ in range(1000):
            output = attention(*inputs)
    graph.replay()
    assert torch.equal(output, eager) and torch.equal(attention(*inputs), eager)


def test_two_processes_agree_on_every_bit(faster):
    """They share the card, and the second is held up, changes threads and captures a graph."""
    command = [sys.executable, Path(__file__).with_name("sdpa_rank.py"), faster]
    ranks = [subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE) for rank in (0, 1)]
    first, second = (json.loads(rank.communicate()[0]) for rank in ranks)
    assert len(first["images"]) == 400
    assert first["images"] == second["images"]
    assert {"flash", "efficient", "cuDNN"} <= set(first["kernels"])
    assert (flash3.NAME in first["kernels"]) == (faster == "flash3")


@pytest.fixture(params=["SGLang's", "torch's"])
def deterministic(request, monkeypatch):
    if request.param == "SGLang's":
        monkeypatch.setenv("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", "1")
    torch.use_deterministic_algorithms(request.param == "torch's", warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.filterwarnings("ignore:.*deterministic")
@pytest.mark.parametrize("setting", ["auto", "no-cudnn"])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "queries", "keys", "width"),
    [
        (16, 16, 577, 577, 64),
        (8, 8, 1500, 1500, 64),
        (16, 16, 729, 729, 72),
        (12, 12, 197, 197, 64),
        (16, 16, 4099, 4099, 64),
        (32, 8, 300, 5000, 128),
        (32, 8, 1, 5000, 128),
    ],
)
def test_a_sample_has_the_same_bits_alone_and_in_a_batch(
    deterministic, monkeypatch, setting, masked, heads, kv_heads, queries, keys, width
):
    monkeypatch.setenv("SGLANG_GUARDS_SDPA", setting)
    sizes = (queries, heads), (keys, kv_heads), (keys, kv_heads)
    batch = [rand(8, *size, width).transpose(1, 2) for size in sizes]
    batch += [rand(8, 1, queries, keys)] if masked else []
    together = attention(*batch, enable_gqa=True)
    for index in (0, 5):
        alone = attention(*(tensor[index : index + 1] for tensor in batch), enable_gqa=True)
        assert torch.equal(alone[0], together[index])
    if setting == "auto" and queries > 1:
        assert torch.equal(together, stock(*batch, gqa=True))
