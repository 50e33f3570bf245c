"""The parts of torch that would ask the CUDA driver."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # It takes note of torch's functions and devices on import, so let it see the real ones.
import torch.utils._device

from ...common.gpus import WARP_SIZE, Gpu
from .. import gaps
from ..tensors import storage
from . import capture_rules, graphs, streams

PASSES_ON = (RuntimeError, IndexError)  # What torch says of the caller's arguments.
_FACTORIES = (
    *("empty", "empty_strided", "zeros", "ones", "full", "arange", "tensor", "as_tensor", "rand", "randn"),
    *("randint", "randperm", "eye", "empty_like", "zeros_like", "ones_like", "full_like"),
)


def install(gpu: Gpu, count: int) -> None:
    _switch_devices_for_free()
    torch.version.cuda = "13.0"
    for name, value in {**_devices(gpu, count), **_streams()}.items():
        setattr(torch.cuda, name, value)
    torch._C._cuda_getCurrentRawStream = lambda device: streams.current_stream().cuda_stream
    # As in a CPU build. In a CUDA build, the compiler would ask the driver for its streams.
    vars(torch._C)["_accelerator_getAccelerator"] = lambda: None
    _default_to_cuda()
    _accept_device_arguments()
    _host_generators()
    _pickle_through_the_host()


def _pickle_through_the_host() -> None:
    """An image processor sends the ranks device tensors, for which torch would ask the driver for room."""
    reduce: Any = torch.Tensor.__reduce_ex__

    def reduce_on_host(tensor: torch.Tensor, protocol: Any) -> Any:
        if not tensor.is_cuda or type(tensor) is not torch.Tensor:
            return reduce(tensor, protocol)
        values = storage.host_view(tensor.detach()).clone()
        return _unpickled, (values, tensor.device.index, storage.contents(tensor))

    torch.Tensor.__reduce_ex__ = reduce_on_host  # type: ignore[method-assign]


def _unpickled(values: torch.Tensor, index: int, state: storage.Contents) -> torch.Tensor:
    return storage.mark(storage.device_view(values, index), state)


def _switch_devices_for_free() -> None:
    """Torch's C++ selects a tensor's card before it works on it. Give CUDA the CPU's do-nothing selector."""
    c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    guards = (ctypes.c_void_p * 2).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    cpu, cuda = 0, 1
    guards[cuda] = guards[cpu]


def _always(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _set_device(device: Any) -> None:
    storage.current.device = device if isinstance(device, int) else storage.index_of(torch.device(device))


class _DeviceContext:
    def __init__(self, device: Any) -> None:
        self.device = device

    def __enter__(self) -> None:
        self.previous = storage.current.device
        if self.device is not None:
            _set_device(self.device)

    def __exit__(self, *exception: object) -> None:
        _set_device(self.previous)


def _generator() -> gaps.Facts:
    return gaps.Facts(
        get_state=lambda: torch.zeros(16, dtype=torch.uint8, device="cpu"),
        **dict.fromkeys(("get_offset", "initial_seed"), _always(0)),
        **dict.fromkeys(("set_offset", "set_state"), _always(None)),
    )


def _devices(gpu: Gpu, count: int) -> dict[str, Any]:
    properties = gaps.Facts(
        name=gpu.name,
        major=gpu.capability[0],
        minor=gpu.capability[1],
        total_memory=gpu.memory_bytes,
        multi_processor_count=gpu.multiprocessors,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=gpu.shared_bytes,
        shared_memory_per_multiprocessor=gpu.shared_bytes + 1024,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=gpu.threads,
        regs_per_multiprocessor=1 << 16,
        warp_size=WARP_SIZE,
        L2_cache_size=gpu.l2_bytes,
        is_integrated=0,
        gcnArchName=gpu.name,
        uuid="simulated",
        pci_domain_id=0,
        pci_bus_id=0,
        pci_device_id=0,
    )
    return {
        "is_available": _always(True),
        "is_bf16_supported": _always(True),
        "init": _always(None),
        "_lazy_init": _always(None),
        "device_count": _always(count),
        "current_device": lambda: storage.current.device,
        "set_device": _set_device,
        "device": _DeviceContext,
        "get_device_name": _always(gpu.name),
        "get_device_capability": _always(gpu.capability),
        "get_device_properties": _always(properties),
        # A seed and an offset, which FlashInfer's samplers read and move on.
        "default_generators": (_generator(),) * count,
        "current_blas_handle": _always(0),
        "can_device_access_peer": _always(True),
        "cudart": _always(gaps.Facts(cudaHostRegister=capture_rules.register, cudaHostUnregister=_always(0))),
    }


def _streams() -> dict[str, Any]:
    return {
        "Stream": streams.Stream,
        "ExternalStream": streams.Stream,
        "Event": streams.Event,
        "stream": streams.StreamContext,
        "StreamContext": streams.StreamContext,
        "current_stream": streams.current_stream,
        "default_stream": _always(streams.DEFAULT),
        "set_stream": streams.set_stream,
        "synchronize": lambda device=None: capture_rules.wait(),
        "is_current_stream_capturing": graphs.is_capturing,
        "graph_pool_handle": graphs.pool_handle,
        "CUDAGraph": graphs.Graph,
        "graph": graphs.capture,
    }


def _default_to_cuda() -> None:
    device_module = torch.get_device_module
    torch.get_device_module = functools.cache(lambda device=None: device_module(device or "cuda"))


def _with_index(device: Any) -> Any:
    """Spells out which card is meant. Torch would ask the driver."""
    if type(device) is int:
        return torch.device("cuda", device)
    if isinstance(device, (str, torch.device)) and str(device) == "cuda":
        return torch.device("cuda", storage.current.device)
    return device


def _accept_device_arguments() -> None:
    def unpinned(factory: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(factory)
        def create(*args: Any, pin_memory: Any = False, **kwargs: Any) -> Any:
            if "device" in kwargs:
                kwargs["device"] = _with_index(kwargs["device"])
            made = factory(*args, **kwargs)
            return capture_rules.pin(made) if pin_memory else made

        return create

    # `with torch.device(...)` recognises factories by identity, and lists them on first use.
    torch.utils._device._device_constructors()
    for name in _FACTORIES:
        setattr(torch, name, unpinned(getattr(torch, name)))

    context: Any = torch.utils._device.DeviceContext
    enter = context.__init__
    context.__init__ = lambda self, device: enter(self, _with_index(device))

    from_dlpack = torch.utils.dlpack.from_dlpack
    # Between two tensors, the protocol would only negotiate a stream.
    vars(torch)["from_dlpack"] = lambda data, **options: (
        data if torch.is_tensor(data) else from_dlpack(data, **options)
    )

    move = unpinned(torch.Tensor.to)
    methods: dict[str, Callable[..., Any]] = {
        "to": lambda tensor, *args, **kwargs: move(tensor, *map(_with_index, args[:1]), *args[1:], **kwargs),
        "cuda": lambda tensor, device=None, *_, **__: move(
            tensor, device="cuda" if device is None else device
        ),
        "pin_memory": lambda tensor, device=None: capture_rules.pin(tensor),
        "is_pinned": lambda tensor, device=None: not tensor.is_cuda,
        "record_stream": _always(None),
        "new_tensor": lambda tensor, data, **options: torch.tensor(
            data, **{"dtype": tensor.dtype, "device": tensor.device, **options}
        ),
        "new_empty": unpinned(torch.Tensor.new_empty),
        "new_zeros": unpinned(torch.Tensor.new_zeros),
    }
    for name, method in methods.items():
        setattr(torch.Tensor, name, method)


def _host_generators() -> None:
    class Generator(torch.Generator):
        def __new__(cls, device: Any = None) -> Any:
            return torch._C.Generator()

    torch.Generator = Generator  # type: ignore[misc]
