"""Reads and writes what a transfer carries. A simulated cache has no values, so only its records travel."""

import ctypes

from .. import gaps
from . import pages


class Simulated:
    def read(self, address: int, size: int) -> bytes | None:
        return ctypes.string_at(address, size) if pages.is_metadata(address) else None

    def write(self, address: int, content: bytes) -> None:
        ctypes.memmove(address, content, len(content))


class OnCard:
    """Made in a rank's own thread, whose card the transfer's threads then use too."""

    def __init__(self) -> None:
        import torch

        self._card = torch.cuda.current_device()

    def read(self, address: int, size: int) -> bytes | None:
        content = ctypes.create_string_buffer(size)
        self._copy(ctypes.addressof(content), address, size)
        return content.raw

    def write(self, address: int, content: bytes) -> None:
        source = ctypes.create_string_buffer(content, len(content))
        self._copy(address, ctypes.addressof(source), len(content))

    def _copy(self, target: int, source: int, size: int) -> None:
        from cuda.bindings import runtime

        for (status,) in (
            runtime.cudaSetDevice(self._card),
            runtime.cudaMemcpy(target, source, size, runtime.cudaMemcpyKind.cudaMemcpyDefault),
            # A copy to the card may return before it has arrived.
            runtime.cudaStreamSynchronize(0),
        ):
            if status:
                gaps.gap(f"a transfer's copy, which ended in {status.name}")
