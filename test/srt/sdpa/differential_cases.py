"""Random calls, made both under the policy and by torch alone. Runs in a process of its own.

With SIMULATED_GPU set it tests the decisions, and without it the real kernels' values.
"""

import contextlib
import importlib
import os
import random

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attention

if SIMULATED := os.getenv("SIMULATED_GPU"):
    importlib.import_module("sglang_guards.sim").install(SIMULATED)
    storage = importlib.import_module("sglang_guards.sim.tensors.storage")
sdpa = importlib.import_module("sglang_guards.sdpa")
sdpa.install()

BACKENDS = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
LENGTHS = (1, 1, 2, 7, 8, 33) + ((64,) if SIMULATED else (129, 301, 1030))


def stock(query, key, value, mask, is_causal, scale, enable_gqa):
    inputs = sdpa.kernels.Inputs(query, key, value, mask, 0.0, is_causal, scale, enable_gqa)
    if (output := sdpa.kernels.torchs_choice(inputs)) is None:
        raise RuntimeError("cuDNN attention returned nothing")
    return output


def laid_out(chance, shape, dtype):
    """Its axes lie in any order. It may be part of a wider tensor, or one row of a batch repeated."""
    order = chance.choice([(0, 1, 2, 3), (0, 2, 1, 3)] * 5 + [(2, 0, 1, 3), (1, 0, 2, 3), (0, 1, 3, 2)])
    repeats = chance.random() < 0.08
    sizes = [min(shape[0], 1) if repeats else shape[0], *shape[1:3], shape[3] * chance.choice((1, 1, 3))]
    whole = torch.randn([sizes[axis] for axis in order]).to(dtype).cuda()
    return whole.permute([order.index(axis) for axis in range(4)])[..., -shape[3] :].expand(shape)


def any_mask(chance, sizes, dtype):
    shape = [size if chance.random() < 0.6 else 1 for size in sizes[:3]] + [sizes[3]]
    shape = shape[chance.choice((0, 0, 0, 1, 2, 2)) :]
    kind = chance.choice((torch.bool, torch.bool, dtype, torch.float32))
    # Half precision would round an FP32 mask this large by up to 0.25.
    mask = torch.rand(shape) > 0.4 if kind is torch.bool else (torch.randn(shape) + 100).to(kind)
    if kind is torch.bool:
        mask[..., :1] = True  # Torch's own backends differ on a row with no key.
    mask = mask.cuda()
    return mask.mT.contiguous().mT if chance.random() < 0.1 else mask


def any_call(seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    dtype = chance.choice([torch.float16, torch.bfloat16] * 5 + [torch.float32])
    batch, kv_heads, group = chance.choice((1, 1, 2, 3)), chance.choice((1, 2, 4)), chance.choice((1, 1, 4))
    queries = chance.choice(LENGTHS)
    keys = chance.choice((queries, chance.choice(LENGTHS)))
    width = chance.choice((8, 20, 64, 64, 72, 128, 128, 192, 256))
    value_width = width if chance.random() < 0.85 else chance.choice((32, 128))
    if chance.random() < 0.05:
        batch, queries, keys = chance.choice(((0, queries, keys), (batch, 0, keys), (batch, queries, 0)))
    heads = kv_heads * group
    shapes = (batch, heads, queries, width), (batch, kv_heads, keys, width)
    tensors = [laid_out(chance, shape, dtype) for shape in (*shapes, (*shapes[1][:3], value_width))]
    mask = any_mask(chance, (batch, heads, queries, keys), dtype) if chance.random() < 0.5 else None
    if batch and chance.random() < 0.06:
        tensors, mask = [t[0] for t in tensors], mask[0] if mask is not None and mask.dim() == 4 else mask
    options = {
        "is_causal": chance.random() < (0.3 if mask is None else 0.05),
        "scale": chance.choice((None, None, None, 0.05)),
        "enable_gqa": chance.random() < (0.95 if group > 1 else 0.3),
    }
    # The simulation has no backward kernels.
    return [t.requires_grad_(not SIMULATED and seed % 4 == 0) for t in tensors], mask, options


def exact(query, key, value, mask, is_causal, scale, enable_gqa):
    """From the definition, in FP64."""
    key, value = (t.repeat_interleave(query.shape[-3] // t.shape[-3], -3) for t in (key, value))
    scores = query @ key.mT * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:]).triu(1).bool(), -torch.inf)
    if mask is not None:
        scores = scores.masked_fill(~mask, -torch.inf) if mask.dtype is torch.bool else scores + mask
    return scores.softmax(-1) @ value


def results(function, tensors, mask, options):
    """The output, and the gradients if the call has any."""
    output = function(*tensors, mask, **options)
    if not (tensors[0].requires_grad and output.numel() and tensors[1].numel()):
        return [output]
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).bfloat16()
    return [output, *torch.autograd.grad(output, tensors, weights.to(output))]


def errors(got, expected):
    pairs = zip(got, expected, strict=True)
    return torch.stack([(ours.detach().cpu().double() - true.detach().cpu()).norm() for ours, true in pairs])


def layout(tensor):
    """An axis of one element may have any stride."""
    steps = [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.shape, tensor.dtype, steps if tensor.numel() else None


@pytest.mark.parametrize("seed", range(150 if SIMULATED else 1000))
def test_a_call_ends_as_in_torch(seed):
    assert_as_in_torch(attention, any_call(seed))


def assert_as_in_torch(attention, call):
    tensors, mask, options = call
    try:
        torchs = results(stock, *call)
    except RuntimeError as refusal:
        # Where one of torch's kernels fails on a call that has an answer, the policy may give that answer.
        try:
            ours = results(attention, *call)
        except RuntimeError:
            return
        torchs = None
        assert any(word in str(refusal) for word in ("cuDNN", "cudnn")), refusal
    else:
        ours = results(attention, *call)
        assert layout(ours[0]) == layout(torchs[0])
    if SIMULATED and torchs is None and storage.any_made_up(ours):
        return  # The simulation works out no values for a call this large, and torch gave none to match.
    place = "cpu" if SIMULATED else "cuda"
    precise = [t.detach().to(place).double().requires_grad_(t.requires_grad) for t in tensors]
    expected = results(exact, precise, None if mask is None else mask.to(place), options)
    # One rounding of the exact result is the least that any kernel is off by.
    worst = (
        torch.stack([each.detach().cpu().norm() for each in expected]) * torch.finfo(ours[0].dtype).eps / 2
    )
    # Before 2.14.1, torch's cuDNN attention makes nonsense of an FP32 mask, which must not set the bar.
    has_bar = torchs and (mask is None or mask.dtype in (torch.bool, tensors[0].dtype))
    worst = worst.fmax(errors(torchs, expected)) if has_bar else worst
    if not (errors(ours, expected) <= 2 * worst).all():
        for backend in BACKENDS if has_bar else [SDPBackend.MATH]:
            with sdpa_kernel(backend), contextlib.suppress(RuntimeError):
                worst = worst.fmax(errors(results(stock, *call), expected))
        assert (errors(ours, expected) <= 2 * worst).all(), (errors(ours, expected), worst)


def first_call_that(suits, seed):
    """No call may recur in another test: torch crashes on a second try at a plan that did not build."""
    sdpa.backends.settle_priority(0)
    for attempt in range(1000 * seed, 1000 * seed + 1000):
        tensors, mask, options = call = any_call(attempt)
        x = sdpa.kernels.Inputs(*tensors, mask, 0.0, *options.values())
        is_torchs = sdpa.backends.is_plain(x) and x.query.numel() and sdpa.backends.picks_cudnn(x.params())
        if is_torchs and suits(x, stand_in := sdpa.backends.stand_in(x, x.params())):
            return call, x, stand_in
    raise AssertionError("no random call suits")


@pytest.mark.skipif(bool(SIMULATED), reason="its simulated kernel works out no values")
@pytest.mark.parametrize("seed", range(1000, 1150))
def test_flash3_ends_a_call_as_torch_does(seed):
    """These calls are too small to get it from the rules."""
    if sdpa.flash3.library() is None:
        pytest.skip("it is not installed")

    def suits(x, stand_in):
        return stand_in is sdpa.kernels.flash and sdpa.flash3.serves(x) and not x.need_grad

    call, x, _ = first_call_that(suits, seed)
    with memory_of_nan():
        assert_as_in_torch(lambda *_, **__: sdpa.flash3.attend(x), call)


@pytest.mark.parametrize("seed", range(2000, 2040 if SIMULATED else 2200))
def test_a_call_in_pieces_ends_as_in_torch(monkeypatch, seed):
    def is_cut(x, stand_in):
        """Into a few pieces, whatever its size."""
        if stand_in is sdpa.kernels.flash:
            return False
        whole = sdpa.pieces._extra_bytes(stand_in, x, sdpa.pieces._whole(x))
        monkeypatch.setattr(sdpa.pieces, "SPARE_BYTES", whole // (2 + seed % 11))
        return sdpa.pieces.cut(stand_in, x).piece is not None

    call, x, stand_in = first_call_that(is_cut, seed)
    with memory_of_nan():
        assert_as_in_torch(
            lambda *_, **__: sdpa.pieces.run(stand_in, x, sdpa.pieces.cut(stand_in, x).piece), call
        )


@contextlib.contextmanager
def memory_of_nan():
    """What a kernel leaves unwritten then shows in the result."""

    def spoilt(make):
        return lambda *args, **kwargs: make(*args, **kwargs).fill_(torch.nan)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "new_empty", spoilt(torch.Tensor.new_empty))
        patch.setattr(torch, "empty_like", spoilt(torch.empty_like))
        yield


@pytest.mark.parametrize("shape", [(65536, 1, 1, 8), (1, 65536, 1, 8), (65536, 1, 2, 8)])
@pytest.mark.parametrize("masked", [False, True])
def test_a_grid_too_large_for_flash_goes_elsewhere(shape, masked):
    query, cache = (torch.randn(*shape[:2], length, 8).half().cuda() for length in (shape[2], 4))
    mask = torch.ones(shape[2], 4, dtype=torch.bool).cuda() if masked else None
    x = sdpa.kernels.Inputs(query, cache, cache, mask, 0.0, False, None, False)
    assert sdpa.backends.stand_in(x, x.params()) is sdpa.kernels.math


@pytest.mark.parametrize("queries", [1, 8])
@pytest.mark.parametrize("cut", [slice(1, 17), slice(0, 16)], ids=["odd start", "odd rows"])
def test_heads_that_are_not_aligned_get_no_fused_kernel_from_the_policy(queries, cut):
    query, cache = (torch.randn(1, 2, length, 19).half().cuda()[..., cut] for length in (queries, 8))
    x = sdpa.kernels.Inputs(query, cache, cache, None, 0.0, False, None, False)
    assert sdpa.series.of(*x[:3]) is None
    assert sdpa.backends.stand_in(x, x.params()) is sdpa.kernels.math
