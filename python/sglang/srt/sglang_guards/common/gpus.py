"""The GPUs that can be simulated, by what SGLang and torch ask about them."""

from dataclasses import dataclass

from .errors import BadInput


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    memory_gib: int
    multiprocessors: int


GPUS = {
    "h100": Gpu("NVIDIA H100 80GB HBM3", (9, 0), 79, 132),
    "h200": Gpu("NVIDIA H200", (9, 0), 140, 132),
    "b200": Gpu("NVIDIA B200", (10, 0), 178, 148),
    "gb300": Gpu("NVIDIA GB300", (10, 3), 277, 152),
    # Only the capability of this one is known; the sizes are the GB300's.
    "sm107": Gpu("NVIDIA SM 10.7", (10, 7), 277, 152),
}


def find(name: str) -> Gpu:
    try:
        return GPUS[name.lower()]
    except KeyError:
        raise BadInput(f"unknown GPU {name!r}: choose from {', '.join(GPUS)}") from None
