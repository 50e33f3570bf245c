"""Torch's operators on the simulated device.

Integer tensors and small float ones steer SGLang, so they are computed, by torch's CPU kernels.
For activations, weights and caches only the shape of the result is worked out.
"""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .. import gaps
from ..accounts import book
from ..accounts import through_torch as accounts
from ..device import capture_rules, graphs
from ..memory import saver
from ..pad_rows import marks, through_torch
from . import draws, indices, shapes, storage
from .storage import Contents

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
_MOST_FLOATS = 1 << 12
_MOST_BYTES = 1 << 15  # Quantised weights and KV pools are held as bytes.
_MOST_INTEGERS = 1 << 24
_MOST_MULTIPLIED = 1 << 21
# With a mask, these return as many rows as it has true values.
_SELECTING = ("index.Tensor", "masked_select")
_READ_BY_THE_HOST = {"nonzero", "masked_select", "equal", "_unique2", "unique_dim", "unique_consecutive"}
# These touch a few entries of a table, so its size does not matter.
_INDEXING = {"index", "_index_put_impl_", "index_select", "gather", "scatter_", "index_copy_", "index_fill_"}
# These change only sizes and strides, so the CPU's kernels serve any device.
_VIEWS = {
    *("view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "is_set_to"),
    *("set_.source_Storage", "set_.source_Storage_storage_offset", "set_.source_Tensor"),
}
# Torch lists these as built out of others, yet they pick a device's kernel themselves.
_PICK_A_KERNEL = {"ldexp.Tensor", "ldexp.out", "ldexp_"}
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_HOST = torch.device("cpu")
_libraries: list[torch.library.Library] = []  # A registration lasts as long as its library.


def install() -> None:
    own: dict[str, Callable[..., Any]] = {
        "empty.memory_format": _empty,
        "empty_strided": _empty_strided,
        "resize_": _resize,
        "copy_": _overwriting(_copy),
        "_to_copy": _to_copy,
        "zero_": _overwriting(_zero),
        "fill_.Scalar": _overwriting(_fill),
        "_local_scalar_dense": _item,
        "all": _replayable(_all),
        "record_stream": lambda tensor, stream: None,
    }
    aten: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    _libraries.append(aten)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A CUDA build warns that its kernels are being replaced.
        for name in _backend_operators() | _PICK_A_KERNEL | set(own):
            aten.impl(name, own.get(name) or _kernel(name), "CUDA")
    torch.empty = _quickly(torch.empty)


def _backend_operators() -> set[str]:
    """Every operator that torch does not build out of others. A CPU build lists CUDA-only ones as meta."""
    having = {
        key: set(torch._C._dispatch_get_registrations_for_dispatch_key(key))
        for key in ("CPU", "CUDA", "Meta", "CompositeImplicitAutograd", "CompositeExplicitAutograd")
    }
    composite = having["CompositeImplicitAutograd"] | having["CompositeExplicitAutograd"]
    composite |= set(
        torch._C._dispatch_get_registrations_for_dispatch_key("CompositeExplicitAutogradNonFunctional")
    )
    names = having["CPU"] | having["CUDA"] | (having["Meta"] - composite)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


@functools.cache
def _operator(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


@functools.cache
def _tensor_positions(name: str) -> list[int]:
    if torch._C._should_allow_numbers_as_tensors(name.partition(".")[0]):
        return []
    arguments = _operator(name)._schema.arguments
    return [
        n
        for n, argument in enumerate(arguments)
        if str(argument.type) == "Tensor" and not argument.kwarg_only
    ]


def _kernel(name: str) -> Callable[..., Any]:
    if name in _VIEWS:
        return lambda *args, **kwargs: _operator(name).redispatch(_CPU, *args, **kwargs)
    compute = _replayable(lambda *args, **kwargs: _run(name, args, kwargs))
    packet = name.partition(".")[0]

    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = compute(*args, **kwargs)
        if packet in draws.RANDOM_OPERATORS or draws.are_followed():
            draws.after_operator(packet, args, kwargs, result)
        if marks.step or graphs.is_capturing() or book.is_open():
            if marks.may_matter(tensors := storage.on_device((*args, result))):
                through_torch.after(_operator(name), args, kwargs, tensors, result)
            if book.may_matter(tensors):
                accounts.after(_operator(name), args, kwargs, result)
        return result

    return kernel


def _overwriting(write: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(target: torch.Tensor, *args: Any) -> Any:
        if target.is_cuda:
            source: Any = args[0] if args else 0
            through_torch.copy(target, source if torch.is_tensor(source) else None)
            (accounts.copy if torch.is_tensor(source) else accounts.fill)(target, source)
        if draws.are_followed():
            draws.after_write(target, *args[:1])
        return compute(target, *args)

    compute = _replayable(write)
    return kernel


def _replayable(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        if saver.paused:
            saver.refuse_paused(storage.on_device((*args, *kwargs.values())))
        result = kernel(*args, **kwargs)
        if graphs.is_capturing():
            tensors = storage.on_device((*args, *kwargs.values(), result))
            graphs.note_use(tensors)
            if not all(tensor.is_floating_point() for tensor in tensors):
                graphs.on_replay(lambda: _overwrite(result, kernel(*args, **kwargs)))
        return result

    return run


def _overwrite(captured: Any, fresh: Any) -> None:
    for target, source in zip(storage.on_device([captured]), storage.on_device([fresh]), strict=True):
        if target is not source:
            _copy(target, source)


def is_bulk(tensor: torch.Tensor, indexed: bool = False) -> bool:
    """Whether the tensor is too large for its values to be kept."""
    dtype = tensor.dtype
    if dtype.is_floating_point or dtype.is_complex:
        return tensor.numel() > _MOST_FLOATS
    if dtype.itemsize == 1 and dtype is not torch.bool:
        return tensor.numel() > _MOST_BYTES
    return not indexed and tensor.numel() > _MOST_INTEGERS


def _run(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    op = _operator(name)
    tensors = storage.on_device((*args, *kwargs.values()))
    for position in _tensor_positions(name):
        # Torch hands us a wrapped number unwrapped, but takes it back as a tensor only.
        if isinstance(args[position], (int, float)):
            dtype = torch.result_type(tensors[0], args[position])
            args = (*args[:position], torch.tensor(args[position], dtype=dtype), *args[position + 1 :])
    index = tensors[0].get_device() if tensors else storage.index_of(kwargs.get("device"))
    indexed = name.partition(".")[0] in _INDEXING
    if graphs.is_capturing():
        _refuse_if_it_needs_the_host(name, args, kwargs)
    if name in _SELECTING and storage.any_made_up(each for each in tensors[1:] if each.dtype is torch.bool):
        gaps.note_made_up_size()
    if any(is_bulk(tensor, indexed) for tensor in tensors):
        indices.check(name.partition(".")[0], args)
        try:
            return shapes.infer(op, args, kwargs, index)
        except NotImplementedError:
            if any(tensor.numel() > _MOST_INTEGERS for tensor in tensors):
                gaps.gap(f"aten::{name}, whose result depends on the values of a large tensor")
    if _may_multiply_out(op, tensors):
        with contextlib.suppress(RuntimeError, IndexError):  # Computing it then has the last word.
            result = shapes.infer(op, args, kwargs, index)
            if any(tensor.numel() > _MOST_MULTIPLIED for tensor in storage.on_device([result])):
                return result
    made_up = storage.any_made_up(tensors)
    try:
        return _compute(op, args, kwargs, index, made_up)
    except (RuntimeError, IndexError) as error:
        cpu_lacks_it = isinstance(error, NotImplementedError) or "not implemented for" in str(error)
        # A made-up index may be out of range through no fault of the caller. An empty tensor has none.
        if not cpu_lacks_it and not (made_up and all(tensor.numel() for tensor in tensors)):
            raise
    indices.check(name.partition(".")[0], args)  # The table may be made up and the index known.
    try:
        return shapes.infer(op, args, kwargs, index)
    except NotImplementedError:
        gaps.gap(f"aten::{name}")


def _refuse_if_it_needs_the_host(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """To size its result, or to fetch an argument."""
    is_put = name.startswith("_index_put_impl_")
    keys = [each for each in args[1] if each is not None] if is_put or name == "index.Tensor" else []
    masks = [each for each in keys if each.dtype is torch.bool and each.is_cuda]
    if is_put and len(masks) == len(keys) == 1 and not args[2].is_cuda and args[2].numel() == 1:
        return  # Torch makes a masked fill of that.
    for each in (*keys, *args[2:3] * is_put):
        if not each.is_cuda:
            capture_rules.copy(each, non_blocking=False)
    if name == "bincount":  # It fetches the largest value with a plain copy.
        capture_rules.copy(torch.empty(1, device=_HOST), non_blocking=False)
    is_unsized = name == "repeat_interleave.Tensor" and kwargs.get("output_size") is None
    if masks or is_unsized or name.partition(".")[0] in _READ_BY_THE_HOST:
        capture_rules.wait()


def _may_multiply_out(op: Any, tensors: list[torch.Tensor]) -> bool:
    """Broadcasting or indexing can make a huge table, such as requests by context length, of small inputs."""
    return math.prod(tensor.numel() for tensor in tensors) > _MOST_MULTIPLIED and not op._schema.is_mutable


def _compute(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], index: int, made_up: bool) -> Any:
    owners: dict[int, torch.Tensor] = {}

    def to_host(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.is_cuda:
            # An empty `out` gets resized, which a view of foreign memory cannot be.
            view = storage.host_view(value) if value.numel() else value.new_empty(value.shape, device=_HOST)
            owners[id(view)] = value
            return view
        if isinstance(value, (list, tuple)):
            return [to_host(item) for item in value]
        return _HOST if isinstance(value, torch.device) else value

    def to_device(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return tuple(map(to_device, value))
        if not isinstance(value, torch.Tensor):
            if made_up and value is not None:
                gaps.note_made_up_read()
            return value
        owner = owners.get(id(value))
        if owner is None:
            return storage.mark(storage.device_view(value, index), state)
        if owner.shape != value.shape:
            _adopt(owner, storage.device_view(value, index))
        return storage.mark(owner, state)

    state = Contents.MADE_UP if made_up else Contents.REAL
    host_args, host_kwargs = to_host(args), {key: to_host(value) for key, value in kwargs.items()}
    try:
        return to_device(op(*host_args, **host_kwargs))
    finally:
        owners.clear()  # The two functions refer to themselves, so only a collection would free them.


def _quickly(empty: Callable[..., Any]) -> Callable[..., Any]:
    """Most kernel calls start with a plain `torch.empty`, whose time the dispatcher would double."""

    @functools.wraps(empty)
    def create(*size: Any, **options: Any) -> Any:
        shape = size[0] if len(size) == 1 and isinstance(size[0], (tuple, list)) else size
        device, dtype = options.get("device"), options.get("dtype")
        is_plain = len(options) == 2 and type(dtype) is torch.dtype and type(device) is torch.device
        if is_plain and device.type == "cuda" and size and all(type(each) is int for each in shape):  # type: ignore[union-attr]
            return _empty(shape, dtype=dtype, device=device)  # type: ignore[arg-type]
        return empty(*size, **options)

    return create


def _empty(size: list[int], *, memory_format: Any = None, **options: Any) -> Any:
    return _empty_strided(size, _strides(tuple(size), memory_format), **options)


@functools.lru_cache(4096)
def _strides(size: tuple[int, ...], memory_format: Any) -> tuple[int, ...]:
    return torch._C._VariableFunctions.empty(size, device="meta", memory_format=memory_format).stride()


def _empty_strided(size: list[int], stride: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return storage.allocate(size, stride, dtype or torch.get_default_dtype(), storage.index_of(device))


def _adopt(tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return tensor.set_(other.untyped_storage(), 0, other.shape, other.stride())


def _resize(tensor: torch.Tensor, size: list[int], **_: Any) -> torch.Tensor:
    if (tensor.storage_offset() + math.prod(size)) * tensor.itemsize > tensor.untyped_storage().nbytes():
        larger = tensor.new_empty(size)
        if tensor.numel():
            larger.view(-1)[: tensor.numel()] = tensor.reshape(-1)
        return _adopt(tensor, larger)
    return tensor.as_strided_(size, torch.empty(size, device="meta").stride())


def _copy(target: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    if not isinstance(source, torch.Tensor):
        source = torch.as_tensor(source, device="cpu")
    elif target.is_cuda != source.is_cuda:
        capture_rules.copy(source if target.is_cuda else target, non_blocking)
    made_up = source.is_cuda and storage.contents(source) is Contents.MADE_UP
    if not target.is_cuda:
        if made_up:
            gaps.note_made_up_read()
        return target.copy_(storage.host_view(source))
    if is_bulk(target):
        source.expand(target.shape)  # Raises if the shapes do not fit.
        return storage.mark(target, Contents.MADE_UP)
    storage.host_view(target).copy_(storage.host_view(source))
    return _written(target, Contents.MADE_UP if made_up else Contents.REAL)


def _written(tensor: torch.Tensor, state: Contents) -> torch.Tensor:
    """Real values in a part of a block do not clear the rest of it."""
    stays_made_up = storage.contents(tensor) is Contents.MADE_UP and not storage.fills_block(tensor)
    return tensor if stays_made_up or not tensor.numel() else storage.mark(tensor, state)


def _to_copy(tensor: torch.Tensor, *, non_blocking: bool = False, pin_memory: Any = None, **to: Any) -> Any:
    # Torch's own version pins memory for a non-blocking copy, which takes a driver.
    target = torch.empty_like(tensor, **to)
    if non_blocking and target.is_cpu:
        capture_rules.pin(target)
    return target if target.is_meta else target.copy_(tensor, non_blocking)


def _zero(tensor: torch.Tensor) -> torch.Tensor:
    if storage.contents(tensor) in (Contents.BLANK, Contents.ZEROS):
        return storage.mark(tensor, Contents.ZEROS)  # Fresh memory is zero without being touched.
    if is_bulk(tensor):
        return storage.mark(tensor, Contents.MADE_UP)
    storage.host_view(tensor).zero_()
    return _written(tensor, Contents.REAL)


def _item(tensor: torch.Tensor) -> Any:
    """Apart from the other operators, as SGLang reads whole tables one number at a time."""
    capture_rules.wait()
    if storage.contents(tensor) is Contents.MADE_UP:
        gaps.note_made_up_read()
    return storage.host_view(tensor).item()


def _all(tensor: torch.Tensor) -> Any:
    """SGLang's checks of its own data pass, where there is no data."""
    if storage.contents(tensor) is not Contents.MADE_UP:
        return _run("all", (tensor,), {})
    return storage.mark(tensor.new_ones((), dtype=torch.bool), Contents.MADE_UP)


def _fill(tensor: torch.Tensor, value: Any) -> Any:
    return _zero(tensor) if value == 0 else _run("fill_.Scalar", (tensor, value), {})
