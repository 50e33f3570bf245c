"""An mHC wrapper given no tokens returns what it would for some, and neither compiles nor launches."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch

# DeepSeek-V4.1-Flash's sizes. V4-Flash, whose kernels are chosen by width too, is narrower.
HC, MIX, WIDTH, V4_WIDTH = 4, 24, 5120, 4096
GATED_WIDTH, GATED_RANK = 2560, 384
EPS, ITERS = 1e-6, 20
TOKEN_COUNTS = (1, 7, 64, 8192)


class Sample(NamedTuple):
    args: Callable[[int], tuple[Any, ...]]
    """Positional arguments for that many tokens."""
    counts: tuple[int, ...] = TOKEN_COUNTS
    """The token counts that the wrapper takes in every release, besides 0."""
    kwargs: dict[str, Any] | None = None
    min_sm: int = 90
    """The oldest GPU that runs it with tokens."""
    writes: slice = slice(0)
    """The arguments that are outputs."""


def bf16(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def fp32(*shape: int) -> torch.Tensor:
    return torch.rand(shape, dtype=torch.float32, device="cuda")


def _mixer(width: int = WIDTH) -> tuple[torch.Tensor, ...]:
    """The mixing projection, its scale and its base."""
    return fp32(MIX, HC * width) / width, fp32(3), fp32(MIX)


def _post(n: int, width: int = WIDTH) -> tuple[torch.Tensor, ...]:
    """A sublayer's output, the residual streams, and the post and comb mixes."""
    return bf16(n, width), bf16(n, HC, width), fp32(n, HC), fp32(n, HC, HC)


def _v4_post(n: int) -> tuple[torch.Tensor, ...]:
    x, residual, post, comb = _post(n, V4_WIDTH)
    return x, residual, post.unsqueeze(-1), comb


def _v4_pre() -> tuple[Any, ...]:
    return (*_mixer(V4_WIDTH), EPS, EPS, EPS, 2.0, ITERS)


def _combine(n: int) -> tuple[torch.Tensor, ...]:
    return bf16(n, HC * WIDTH), fp32(n, HC)


def _boundary(n: int) -> tuple[Any, ...]:
    return (*_post(n), fp32(n, HC), bf16(WIDTH), EPS)


def _split_stats(n: int, parts: int, dtype: torch.dtype) -> tuple[Any, ...]:
    weights = tuple(_mixer()[0].to(dtype) for _ in range(parts))
    return bf16(n, HC * WIDTH), weights, fp32(3), fp32(MIX), ITERS, EPS, EPS


def _gated(n: int, width: int = GATED_WIDTH) -> tuple[torch.Tensor, ...]:
    """A block's output, the residual, its norm and the injection weight."""
    return bf16(n, width), bf16(n, HC * width), bf16(n, HC * width), bf16(HC, HC * width)


def _gated_mix(n: int) -> tuple[Any, ...]:
    wide = HC * GATED_WIDTH
    return bf16(n, wide), bf16(GATED_RANK, wide) / 64, bf16(wide, GATED_RANK) / 16, HC, GATED_WIDTH


def _gated_apply(n: int) -> tuple[torch.Tensor, ...]:
    return (*_gated(n)[:2], fp32(n, 8, HC))


_DECODE, _PREFILL = (1, 7), (8192,)
_ROCM_ONLY = 1000
_VEC = {"k": HC * WIDTH, "rms_eps": EPS, "mix": MIX, "hc_mult": HC, "num_slices": 8}

# By `module:function` under sglang.kernels.ops.
_SAMPLES = {
    "layernorm.mhc:hc_split_sinkhorn": Sample(lambda n: (fp32(n, 1, MIX), fp32(3), fp32(MIX))),
    "layernorm.mhc:mhc_pre": Sample(lambda n: (bf16(n, HC, V4_WIDTH), *_v4_pre())),
    "layernorm.mhc:mhc_post": Sample(_v4_post),
    "layernorm.mhc:mhc_fused_post_pre": Sample(lambda n: (*_v4_post(n), *_v4_pre())),
    "layernorm.mhc:hc_pre": Sample(
        lambda n: (bf16(n, HC * V4_WIDTH), *_mixer(V4_WIDTH), HC, EPS, EPS, ITERS)
    ),
    "layernorm.mhc:hc_post": Sample(lambda n: (*(t.flatten(1) for t in _post(n, V4_WIDTH)), HC)),
    "layernorm.mhc:hc_combine": Sample(lambda n: (*_combine(n), HC, torch.float32)),
    "layernorm.mhc:mhc_combine": Sample(lambda n: (*_combine(n), HC, torch.float32)),
    "layernorm.mhc:mhc_stream_mean": Sample(lambda n: (bf16(n, HC, WIDTH),)),
    "layernorm.mhc:hc_expand": Sample(lambda n: (bf16(n, WIDTH), HC)),
    "layernorm.mhc:hc_contract": Sample(lambda n: (bf16(n, HC * WIDTH), HC)),
    "layernorm.mhc:hc_broadcast": Sample(lambda n: (bf16(n, WIDTH), HC)),
    "layernorm.mhc:hc_mix_stats": Sample(lambda n: (bf16(n, HC * WIDTH), _mixer()[0], EPS)),
    "layernorm.mhc:hc_mix_stats_sinkhorn": Sample(
        lambda n: (bf16(n, HC * WIDTH), *_mixer(), HC, ITERS, EPS, EPS)
    ),
    "layernorm.mhc:hc_mix_stats_sinkhorn_bf16x3": Sample(
        lambda n: _split_stats(n, 3, torch.bfloat16), _PREFILL
    ),
    "layernorm.mhc:hc_mix_stats_sinkhorn_deepgemm": Sample(lambda n: _split_stats(n, 2, torch.float32)),
    "layernorm.mhc_head:fused_hc_head": Sample(
        lambda n: (bf16(n, HC, WIDTH), fp32(HC, HC * WIDTH) / WIDTH, fp32(1), fp32(HC), EPS, EPS)
    ),
    "layernorm.hc_combine_norm:hc_combine_norm": Sample(lambda n: (*_combine(n), bf16(WIDTH), EPS)),
    "layernorm.hc_combine_norm:hc_combine_norm_mxfp8": Sample(
        lambda n: (*_combine(n), bf16(WIDTH), EPS), _DECODE, min_sm=100
    ),
    "layernorm.mhc_post_split_h:mhc_post_split_h": Sample(_post),
    "layernorm.mhc_post_combine:mhc_post_combine": Sample(lambda n: (*_post(n), fp32(n, HC))),
    "layernorm.mhc_post_combine:hc_norm_prefill": Sample(
        lambda n: (bf16(n, WIDTH), bf16(WIDTH), EPS), _PREFILL
    ),
    "layernorm.mhc_post_combine_norm_prefill:mhc_post_combine_norm_prefill": Sample(
        _boundary, _PREFILL, min_sm=100
    ),
    "layernorm.mhc_post_combine_norm_decode:mhc_post_combine_norm_decode": Sample(
        _boundary, (1, 7, 64), {"quant": True}, min_sm=100
    ),
    "layernorm.mhc_mega:mhc_mega_boundary": Sample(
        lambda n: (
            *_post(n)[:2],
            *(fp32(n, HC), fp32(n, HC), fp32(n, HC, HC)),
            *(*_mixer(), bf16(WIDTH), EPS, EPS, EPS, ITERS),
        ),
        min_sm=100,
    ),
    "layernorm.mhc_pre_batch_invariant:mhc_pre_batch_invariant": Sample(
        lambda n: (bf16(n, HC, V4_WIDTH), *_v4_pre()), min_sm=_ROCM_ONLY
    ),
    "layernorm.mhc_boundary_hip:hc_mix_reduce_sinkhorn_vec": Sample(
        lambda n: (
            fp32(8, n, MIX),
            fp32(8, n),
            fp32(3),
            fp32(MIX),
            fp32(n, HC),
            fp32(n, HC),
            fp32(n, HC, HC),
        ),
        kwargs=_VEC | {"sinkhorn_iters": ITERS, "hc_eps": EPS},
        writes=slice(4, 7),
    ),
    "elementwise.hc_combine:hc_combine": Sample(lambda n: (*_gated(n), HC, GATED_WIDTH)),
    "elementwise.hc_combine:hc_combine_split": Sample(lambda n: (*_gated(n), HC, GATED_WIDTH), _DECODE),
    "elementwise.hc_combine_decode:hc_combine_gate": Sample(lambda n: _gated(n)[2:], _DECODE, min_sm=100),
    "elementwise.hc_combine_decode:hc_combine_apply": Sample(_gated_apply, _DECODE, min_sm=100),
    "elementwise.hc_combine_decode:hc_combine_apply_norm": Sample(
        lambda n: (*_gated_apply(n), bf16(HC * GATED_WIDTH), EPS), _DECODE, min_sm=100
    ),
    "elementwise.hc_triton:hc_combine_norm": Sample(
        lambda n: (*_gated(n, 2048), bf16(HC * 2048), EPS, HC, 2048)
    ),
    "elementwise.hc_triton:hc_mix_prefill": Sample(_gated_mix),
    "gemm.hc_mix:fused_hc_mix": Sample(_gated_mix, _DECODE),
}
SAMPLES = {f"sglang.kernels.ops.{name}": sample for name, sample in _SAMPLES.items()}


def probe(*targets: str) -> None:
    for target in targets:
        sample = SAMPLES[target]
        empty = call(target, 0, forbid_launches=True)
        major, minor = torch.cuda.get_device_capability()
        if 10 * major + minor >= sample.min_sm:
            expected = _layout(call(target, sample.counts[0]), rows=0)
            assert _layout(empty) == expected, f"{target} returned {_layout(empty)}, not {expected}"


def call(target: str, tokens: int, *, forbid_launches: bool = False) -> Any:
    """The wrapper's outputs for its sample of that many tokens, which is the same on every call."""
    module_name, name = target.split(":")
    module, sample = importlib.import_module(module_name), SAMPLES[target]
    torch.manual_seed(tokens)
    args = sample.args(tokens)
    with _one_rank(module), _no_launches(target, module) if forbid_launches else contextlib.nullcontext():
        result = getattr(module, name)(*args, **sample.kwargs or {})
    return args[sample.writes] or result


def _layout(value: Any, rows: int | None = None) -> Any:
    if isinstance(value, torch.Tensor):
        return (value.shape[0] if rows is None else rows, *value.shape[1:]), value.dtype, str(value.device)
    return [_layout(item, rows) for item in value] if isinstance(value, tuple) else type(value)


@contextlib.contextmanager
def _one_rank(module: Any) -> Iterator[None]:
    """A default configuration, and no process group: the wrappers want one only for symmetric memory."""
    from sglang.srt.runtime_context import get_context

    stand_ins = {
        "get_tp_group": lambda: None,
        "get_parallel": lambda: SimpleNamespace(tp_group=None),
        "use_symmetric_memory": lambda *args, **kwargs: contextlib.nullcontext(),
    }
    with get_context().override_server_args(), contextlib.ExitStack() as stack:
        for name in stand_ins.keys() & vars(module).keys():
            stack.enter_context(mock.patch.object(module, name, stand_ins[name]))
        yield


@contextlib.contextmanager
def _no_launches(target: str, module: Any) -> Iterator[None]:
    """Fails on the way to any kernel. Waiting for an error would not do: CUDA skips an empty Triton grid."""
    from triton.runtime.jit import KernelInterface

    def fail(source: str) -> None:
        raise AssertionError(f"{target} calls {source} with no tokens")

    def on_event(frame: FrameType, event: str, arg: Any) -> None:
        if event != "call":
            return
        home = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "__getitem__" and isinstance(frame.f_locals.get("self"), KernelInterface):
            fail("a Triton kernel")
        elif home.startswith("tilelang") or frame.f_code.co_name == "_load_tilelang":
            fail("TileLang")
        elif home.startswith("sglang.kernels.jit"):
            fail("a JIT CUDA module")
        elif "deep_gemm" in home and frame.f_code.co_name != "<module>":
            fail("DeepGEMM")

    # DeepGEMM's own functions are compiled, so they leave no frame.
    deep_gemm = mock.Mock(**{"mega_mhc.side_effect": lambda **kwargs: fail("DeepGEMM")})
    before = sys.getprofile()
    with mock.patch.object(module, "deep_gemm", deep_gemm, create=True):
        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(before)
