"""Lists the compiled kernels that were given zero rows, as the simulation cannot see into them."""

from ...trace.events import Launch
from ..report.record import Finding
from .timeline import Timeline

# `test/srt/gpu/test_zero_rows.py` runs each of these at zero rows on a real GPU, in each of these releases.
PROVEN = {
    "dpsk_v4_compress_4_v2.prefill": ("0.5.21",),
    "dpsk_v4_compress_128_v2.prefill": ("0.5.21",),
    "dpsk_v4_fused_norm_rope_v2.forward": ("0.5.21",),
    "sampling_softmax.softmax": ("1.0.1",),
}


def findings(timeline: Timeline, release: str) -> list[Finding]:
    found: dict[tuple[str, str], Finding] = {}
    for rank, process in timeline.ranks.items():
        for scenario, launch in process.zero_rows.values():
            if release not in PROVEN.get(launch.name, ()):
                finding = Finding("zero-rows", [], scenario, launch.where, _message(launch), launch.name)
                found.setdefault((launch.name, launch.where), finding).ranks.append(rank)
    return list(found.values())


def _message(launch: Launch) -> str:
    shapes = ", ".join(str(shape) for shape in launch.shapes if shape[:1] == [0])
    return f"{launch.name} was given {shapes}, and no GPU test has shown that it accepts zero rows"
