"""NVIDIA's Python binding of the CUDA runtime, as far as breakable graphs use it."""

from typing import Any

from ...gpus import Gpu
from ...patching.imports import after_import
from .. import graphs


def install(gpu: Gpu) -> None:
    after_import("cuda.bindings.runtime", _answer_for_captures)


def _answer_for_captures(runtime: Any) -> None:
    def capture_info(stream: Any) -> tuple[Any, ...]:
        return runtime.cudaError_t.cudaSuccess, runtime.cudaStreamCaptureStatus(graphs.is_capturing()), 0

    runtime.cudaStreamGetCaptureInfo = capture_info
