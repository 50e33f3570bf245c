"""NVIDIA's Python bindings of the CUDA driver and runtime. A call that is not answered here is a gap."""

import re
import sys
from collections.abc import Callable
from typing import Any

from ...common.gpus import Gpu
from ...common.imports import after_import
from .. import gaps
from . import graphs, nvlink

_PAGE_BYTES = 2 << 20
_LARGEST_CLUSTER = 16
_GIVE_A_HANDLE = (
    "cuDeviceGet cuMemCreate cuMemImportFromShareableHandle cuMemGetAllocationPropertiesFromHandle"
    " cuModuleLoadData cuModuleGetFunction"
)
_GIVE_NOTHING = "cuInit cuMemRelease cuMemMap cuMemSetAccess cuMemUnmap cuMemAddressFree cuModuleUnload"


def install(gpu: Gpu) -> None:
    after_import("cuda.bindings.runtime", lambda module: _replace(module, _runtime(module)))
    after_import("cuda.bindings.driver", lambda module: _replace(module, _driver(module, gpu)))


def _replace(module: Any, answers: dict[str, Callable[..., Any]]) -> None:
    for name, value in list(vars(module).items()):
        if re.match("(cu|cuda)[A-Z]", name) and not isinstance(value, type):
            setattr(module, name, answers.get(name) or _unanswered(name))


def _unanswered(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        # The CuTe DSL looks for a card as it loads, and does without.
        if sys._getframe(1).f_globals["__name__"].startswith("cutlass."):
            raise RuntimeError(f"{name} needs the NVIDIA driver")
        gaps.gap(name)

    return call


def _runtime(module: Any) -> dict[str, Callable[..., Any]]:
    done, status = module.cudaError_t.cudaSuccess, module.cudaStreamCaptureStatus
    return {"cudaStreamGetCaptureInfo": lambda stream: (done, status(graphs.is_capturing()), 0)}


def _driver(module: Any, gpu: Gpu) -> dict[str, Callable[..., Any]]:
    done = module.CUresult.CUDA_SUCCESS
    attributes = {
        "MULTIPROCESSOR_COUNT": gpu.multiprocessors,
        "COMPUTE_CAPABILITY_MAJOR": gpu.capability[0],
        "COMPUTE_CAPABILITY_MINOR": gpu.capability[1],
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": gpu.shared_bytes,
        "MULTICAST_SUPPORTED": int(gpu.has_multicast),
        "HANDLE_TYPE_FABRIC_SUPPORTED": 0,
    }

    def attribute(which: Any, device: Any) -> tuple[Any, int]:
        name = which.name.removeprefix("CU_DEVICE_ATTRIBUTE_")
        return done, attributes[name] if name in attributes else gaps.gap(f"cuDeviceGetAttribute({name})")

    def set_attribute(function: Any, which: Any, value: int) -> tuple[Any]:
        is_too_much = which.name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES") and value > gpu.shared_bytes
        return (module.CUresult.CUDA_ERROR_INVALID_VALUE if is_too_much else done,)

    granularities = ("cuMemGetAllocationGranularity", "cuMulticastGetGranularity")
    return {
        "cuDeviceGetAttribute": attribute,
        "cuFuncSetAttribute": set_attribute,
        "cuDriverGetVersion": lambda: (done, 13000),
        # Torch's allocator does not map its memory by hand.
        "cuMemRetainAllocationHandle": lambda address: (module.CUresult.CUDA_ERROR_INVALID_VALUE, None),
        "cuMemAddressReserve": lambda *args: (done, nvlink.new_address(None)),
        "cuMemExportToShareableHandle": lambda *args: (done, module.CUmemFabricHandle()),
        "cuOccupancyMaxPotentialClusterSize": lambda *args: (done, _LARGEST_CLUSTER),
        **dict.fromkeys(granularities, lambda *args: (done, _PAGE_BYTES)),
        **dict.fromkeys(_GIVE_A_HANDLE.split(), lambda *args: (done, 0)),
        **dict.fromkeys(_GIVE_NOTHING.split(), lambda *args: (done,)),
    }
