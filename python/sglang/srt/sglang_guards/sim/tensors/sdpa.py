"""Torch's scaled dot product attention: which backend a CUDA build picks, and what each one refuses."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from packaging.version import Version
from torch.nn.attention import SDPBackend

from ...common import releases
from ...common.gpus import Gpu
from ...trace import launches
from .. import gaps
from ..fetch import libraries
from . import shapes

# The cuDNN that each torch's CUDA 13 wheel brings.
_CUDNN_OF_TORCH = {(2, 11): 91900, (2, 13): 92000, (2, 14): 92400, (2, 15): 92600}
_CUDNN, _FLASH = SDPBackend.CUDNN_ATTENTION.value, SDPBackend.FLASH_ATTENTION.value
_EFFICIENT, _MATH = SDPBackend.EFFICIENT_ATTENTION.value, SDPBackend.MATH.value
_SDPA = "aten::scaled_dot_product_attention"
_HALVES = (torch.float16, torch.bfloat16)
_libraries: list[torch.library.Library] = []  # A registration lasts as long as its library.


@functools.cache
def cudnn_version() -> int:
    """That of the torch which this SGLang pins, or else of the installed torch."""
    root = releases.installed()
    pinned = Version((root and libraries.pins(root).get("torch")) or torch.__version__)
    known = [release for release in _CUDNN_OF_TORCH if release <= pinned.release[:2]]
    return _CUDNN_OF_TORCH[max(known, default=min(_CUDNN_OF_TORCH))]


def install(gpu: Gpu) -> None:
    vars(torch.backends.cudnn)["version"] = cudnn_version
    for name, can in (("cudnn", _can_cudnn), ("flash", _can_flash), ("mem_efficient", _can_efficient)):
        setattr(torch._C, f"_can_use_{name}_attention", can)
    choose = functools.partial(_choose, functools.cache(lambda: _prefer_cudnn(gpu)))
    composite = _composite(torch.library.get_kernel(_SDPA, "CPU"), choose)
    _pass_for_torchs_kernel(composite)
    aten: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    _libraries.append(aten)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Torch warns that its kernels are being replaced.
        for name, kernel, key in (
            ("scaled_dot_product_attention", composite, "CompositeImplicitAutograd"),
            ("_fused_sdp_choice", choose, "CUDA"),
            ("_scaled_dot_product_cudnn_attention", _fused("cudnn", lambda *_: _build_plan(gpu)), "CUDA"),
            ("_scaled_dot_product_flash_attention", _fused("flash", _check_flash), "CUDA"),
            ("_scaled_dot_product_efficient_attention", _fused("efficient", _check_efficient), "CUDA"),
        ):
            aten.impl(name, kernel, key, allow_override=True)


def _pass_for_torchs_kernel(composite: Callable[..., Any]) -> None:
    """A handle on torch's C++ kernel outlives its replacement. One on a Python kernel calls the new one."""
    get_kernel = torch.library.get_kernel
    handle = gaps.Facts(call_boxed=lambda keys, *args, **kwargs: composite(*args, **kwargs))
    vars(torch.library)["get_kernel"] = lambda op, key: handle if op == _SDPA else get_kernel(op, key)


def _prefer_cudnn(gpu: Gpu) -> None:
    if gpu.capability[0] in (9, 10):
        order = [_CUDNN, _FLASH, _EFFICIENT, _MATH, SDPBackend.OVERRIDEABLE.value]
        torch._C._set_sdp_priority_order(order)


def _choose(
    on_first_call: Callable[[], None],
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> int:
    on_first_call()
    params = torch.backends.cuda.SDPAParams(query, key, value, mask, dropout, causal, enable_gqa)
    can = {_CUDNN: _can_cudnn, _FLASH: _can_flash, _EFFICIENT: _can_efficient}
    for backend in torch._C._get_sdp_priority_order():
        if can[backend](params) if backend in can else backend == _MATH and torch._C._get_math_sdp_enabled():
            return backend
    raise RuntimeError("No available kernel. Aborting execution.")


def _fits(params: Any, dtypes: tuple[torch.dtype, ...], groups: bool) -> bool:
    """What all three fused kernels ask."""
    query, key, value, mask = params.query, params.key, params.value, params.attn_mask
    return bool(
        all(t.is_cuda and t.dim() == 4 and t.shape[2] and t.stride(3) == 1 for t in (query, key, value))
        and query.dtype == key.dtype == value.dtype in dtypes
        and query.shape[0] == key.shape[0] == value.shape[0]
        and query.shape[3] == key.shape[3]
        and (mask is None or mask.stride(-1) == 1)
        and (
            query.shape[1] == key.shape[1]
            or (groups and params.enable_gqa and query.shape[1] % key.shape[1] == 0)
        )
    )


def _aligned(*tensors: torch.Tensor) -> bool:
    return all(t.shape[3] * t.itemsize % 16 == 0 for t in tensors)


def _can_cudnn(params: Any, debug: bool = False) -> bool:
    return (
        torch._C._get_cudnn_sdp_enabled()
        and (
            not torch.are_deterministic_algorithms_enabled()
            or torch.is_deterministic_algorithms_warn_only_enabled()
        )
        and _fits(params, _HALVES, groups=True)
        and _aligned(params.query, params.value)
        and max(params.query.shape[3], params.value.shape[3]) <= 128
        and params.key.shape[2] != 1
    )


def _can_flash(params: Any, debug: bool = False) -> bool:
    return bool(
        torch._C._get_flash_sdp_enabled()
        and params.attn_mask is None
        and _fits(params, _HALVES, groups=True)
        and params.query.shape[3] == params.value.shape[3] <= 256
        and not (params.is_causal and params.query.shape[2] != params.key.shape[2])
    )


def _can_efficient(params: Any, debug: bool = False) -> bool:
    return (
        torch._C._get_mem_efficient_sdp_enabled()
        and _fits(params, (*_HALVES, torch.float32), groups=False)
        and _aligned(params.query, params.value)
    )


def _composite(on_cpu: Any, choose: Callable[..., int]) -> Callable[..., Any]:
    def attend(
        query: Any,
        key: Any,
        value: Any,
        mask: Any = None,
        dropout: float = 0.0,
        causal: bool = False,
        **options: Any,
    ) -> Any:
        inputs, scale = (query, key, value, mask, dropout, causal), options.get("scale")
        valid = mask is None or mask.dtype in (torch.bool, torch.float32, query.dtype)
        valid &= all(t.is_cuda and t.dtype == query.dtype and t.dim() > 1 for t in inputs[:3])
        if not valid:  # Torch words the error, or runs the call on the host.
            return on_cpu.call_boxed(torch._C._dispatch_keys(query), *inputs, **options)
        if torch.__version__ >= "2.14" and query.dim() == key.dim() == value.dim() == 3:
            mask = None if mask is None else mask[(None,) * (4 - mask.dim())]
            return attend(query[None], key[None], value[None], mask, dropout, causal, **options)[0]
        if mask is not None and mask.dtype is torch.bool:
            mask = torch.where(mask, query.new_zeros(()), -torch.inf)
        backend = choose(*inputs, **options) if query.numel() else _MATH
        if backend == _MATH:
            # Called by name, as a CUDA build's own choice would ask the driver.
            return torch._scaled_dot_product_attention_math(*inputs[:3], mask, dropout, causal, **options)[0]
        if backend == _FLASH:
            width = query.shape[3]
            padded = [torch.nn.functional.pad(t, (0, -width % 8)) for t in (query, key, value)]
            scale = width**-0.5 if scale is None else scale
            flash: Any = torch._scaled_dot_product_flash_attention
            return flash(*padded, dropout, causal, scale=scale)[0][..., :width]
        if mask is not None and backend == _EFFICIENT:
            keys = key.shape[2]
            mask = torch.nn.functional.pad(mask, (0, -keys % 8))[..., :keys].expand(*query.shape[:3], keys)
        operator = getattr(
            torch, f"_scaled_dot_product_{'cudnn' if backend == _CUDNN else 'efficient'}_attention"
        )
        return operator(query, key, value, mask, False, dropout, causal, scale=scale)[0]

    return attend


def _fused(backend: str, check: Callable[..., None]) -> Callable[..., Any]:
    operator = getattr(torch.ops.aten, f"_scaled_dot_product_{backend}_attention").default
    names = [argument.name for argument in operator._schema.arguments]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        launches.report("library", f"torch.{backend}_attention", args)
        given = dict(zip(names, args, strict=False)) | kwargs
        query, key, value, bias = *args[:3], given.get("attn_bias")
        check(query, key, value, bias)
        output, *rest = shapes.infer(operator, args, kwargs, query.get_device())
        causal, scale = given.get("is_causal", False), given.get("scale")
        if causal and bias is not None:  # The math kernel takes only one of the two.
            later = query.new_ones(query.shape[2], key.shape[2], dtype=torch.bool).triu(1)
            bias, causal = torch.where(later, -torch.inf, bias), False
        result = torch._scaled_dot_product_attention_math(
            query, key, value, bias, 0.0, causal, scale=scale, enable_gqa=True
        )
        return output.copy_(result[0]), *rest

    return kernel


def _build_plan(gpu: Gpu) -> None:
    version = cudnn_version()
    if gpu.capability == (10, 7) and version < 92500:
        raise gaps.DeviceError(
            f"cuDNN Frontend error: cuDNN 9.{version // 100 % 100} has no attention plan for SM 10.7"
        )


def _check_flash(query: Any, key: Any, value: Any, bias: None) -> None:
    if not _aligned(query):
        raise gaps.DeviceError("flash attention: head_size must be a multiple of 8")


def _check_efficient(query: Any, key: Any, value: Any, bias: Any) -> None:
    if query.shape[1] != key.shape[1] or not _aligned(query, value):
        raise gaps.DeviceError("efficient attention: heads must be equal in number, and aligned")
    if bias is None:
        return
    if bias.dtype != query.dtype or bias.shape != (*query.shape[:3], key.shape[2]):
        raise gaps.DeviceError("efficient attention: attn_bias has the wrong dtype or shape")
    steps = [step for size, step in zip(bias.shape[:3], bias.stride(), strict=False) if size > 1]
    if bias.stride(3) != 1 or any(step * bias.itemsize % 16 for step in steps):
        raise gaps.DeviceError("efficient attention: attn_bias is not correctly aligned")
