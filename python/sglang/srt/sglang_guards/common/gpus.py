"""All that differs between the GPUs that can be simulated. docs/simulation.md has each figure's source."""

import re
from dataclasses import dataclass

from .errors import BadInput

WARP_SIZE = 32
_AMD = re.compile(r"amd|mi\d{3}|radeon|instinct|gfx\d", re.IGNORECASE)


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    memory_gib: float  # What CUDA gives as its total, which is less than nvidia-smi lists.
    multiprocessors: int
    l2_mib: int
    shared_kib: int = 227  # The most that a block can opt in to. A multiprocessor has one more.
    threads: int = 2048  # Of a multiprocessor.
    context_gib: float = 0.67  # What a process takes outside torch before it loads a model.
    has_nvlink: bool = True

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_gib * 2**30)

    @property
    def shared_bytes(self) -> int:
        return self.shared_kib << 10

    @property
    def has_multicast(self) -> bool:
        return self.has_nvlink and self.capability >= (9, 0)

    @property
    def l2_bytes(self) -> int:
        return self.l2_mib << 20


GPUS = {
    "a100": Gpu("NVIDIA A100-SXM4-80GB", (8, 0), 79.25, 108, 40, shared_kib=163),
    "h20": Gpu("NVIDIA H20", (9, 0), 95.0, 78, 60),
    "h100": Gpu("NVIDIA H100 80GB HBM3", (9, 0), 79.18, 132, 50),
    "h200": Gpu("NVIDIA H200", (9, 0), 139.8, 132, 60),
    "b200": Gpu("NVIDIA B200", (10, 0), 178.35, 148, 126),
    "gb200": Gpu("NVIDIA GB200", (10, 0), 184.0, 152, 126),
    "b300": Gpu("NVIDIA B300 SXM6 AC", (10, 3), 267.69, 148, 126),
    "gb300": Gpu("NVIDIA GB300", (10, 3), 276.5, 152, 126),
    # Only the capability of this one is known; the sizes are the GB300's.
    "sm107": Gpu("NVIDIA SM 10.7", (10, 7), 276.5, 152, 126),
    "rtx-pro-6000": Gpu(
        "NVIDIA RTX PRO 6000 Blackwell Server Edition", (12, 0), 94.97, 188, 128, 99, 1536, has_nvlink=False
    ),
}
_BY_LETTERS = {key.replace("-", ""): gpu for key, gpu in GPUS.items()}


def find(name: str) -> Gpu:
    if gpu := _BY_LETTERS.get(re.sub(r"^nvidia|[\s_-]", "", name.lower())):
        return gpu
    if _AMD.search(name):
        raise BadInput(
            f"{name} is an AMD card, and those are not simulated: check a running server with --on URL"
        )
    raise BadInput(f"unknown GPU {name!r}: choose from {', '.join(GPUS)}")
