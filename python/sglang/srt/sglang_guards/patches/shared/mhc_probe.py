"""Calls an mHC wrapper on sample inputs, and checks what it does with no tokens."""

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
EPS, ITERS = 1e-6, 20
TOKEN_COUNTS, DECODE, PREFILL = (1, 7, 64, 8192), (1, 7), (8192,)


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


def mixer(width: int = WIDTH) -> tuple[torch.Tensor, ...]:
    """The mixing projection, its scale and its base."""
    return fp32(MIX, HC * width) / width, fp32(3), fp32(MIX)


def post_inputs(n: int, width: int = WIDTH) -> tuple[torch.Tensor, ...]:
    """A sublayer's output, the residual streams, and the post and comb mixes."""
    return bf16(n, width), bf16(n, HC, width), fp32(n, HC), fp32(n, HC, HC)


def under_ops(samples: dict[str, Sample]) -> dict[str, Sample]:
    """Spells out keys that are `module:function` under sglang.kernels.ops."""
    return {f"sglang.kernels.ops.{name}": sample for name, sample in samples.items()}


def check_no_tokens(target: str, sample: Sample) -> None:
    empty = call(target, sample, 0, forbid_launches=True)
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor >= sample.min_sm:
        expected = _layout(call(target, sample, sample.counts[0]), rows=0)
        assert _layout(empty) == expected, f"{target} returned {_layout(empty)}, not {expected}"


def call(target: str, sample: Sample, tokens: int, *, forbid_launches: bool = False) -> Any:
    """The wrapper's outputs for its sample of that many tokens, which is the same on every call."""
    module_name, name = target.split(":")
    module = importlib.import_module(module_name)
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
