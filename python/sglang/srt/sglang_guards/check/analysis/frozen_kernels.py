"""Finds a choice of kernel that eager steps make by length, and that a graph has frozen.

A graph may differ from an eager step in many sound ways, so only the kernels count that eager steps run at
some lengths and not at others. At each length they are looked for in the graph that SGLang replayed for it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...graphs.setting import NAME
from ...trace.events import Kernel
from ..report.record import Finding
from .timeline import Pass, Timeline

_MOST_NAMED = 3


@dataclass(frozen=True)
class Length:
    """One decode step, as it ran eagerly and as it was replayed."""

    tokens: int
    eager: Sequence[Kernel]
    replayed: Sequence[Kernel]


@dataclass(frozen=True)
class Switch:
    kernel: Kernel
    is_wrong: bool
    message: str


def findings(timeline: Timeline) -> tuple[list[Finding], list[Finding]]:
    """The faults and the warnings."""
    found: dict[tuple[bool, str], Finding] = {}
    for rank, process in timeline.ranks.items():
        stretched = [step for step in process.passes if step.length and step.ended]
        replayed = [step for step in stretched if step.graphs]
        if switch := compare(_pair(replayed, stretched)):
            avoid = "--cuda-graph-backend-decode disabled avoids it"
            avoid += f", as does {NAME}=piecewise if the choice is made in the attention backend"
            place, message = switch.kernel.where, f"{switch.message}. {avoid}"
            finding = Finding("graph", [], replayed[0].scenario, place, message, switch.kernel.name)
            found.setdefault((switch.is_wrong, place), finding).ranks.append(rank)
    faults, warnings = ([each for key, each in found.items() if key[0] is wrong] for wrong in (True, False))
    return faults, warnings


def _pair(replayed: list[Pass], passes: list[Pass]) -> list[Length]:
    eager = {step.length: step.kernels for step in passes if step.length and not step.graphs}
    return [
        Length(step.length, eager[step.length], step.kernels) for step in replayed if step.length in eager
    ]


def _key(kernel: Kernel) -> tuple[str, str]:
    # A graph's path may launch the same kernel from another line. Torch's operators are too common for that.
    return kernel.name, kernel.where if "::" in kernel.name else ""


def _keys(kernels: Iterable[Kernel], in_model: bool = True) -> set[tuple[str, str]]:
    return {_key(kernel) for kernel in kernels if kernel.in_model is in_model}


def compare(lengths: Sequence[Length]) -> Switch | None:
    """`lengths` goes from short to long. A wrong switch comes before a doubtful one."""
    if len(lengths) < 2:
        return None
    eager = [_keys(length.eager) for length in lengths]
    varying = set.union(*eager) - set.intersection(*eager)
    doubtful = None
    for position, length in enumerate(lengths):
        held = _keys(length.replayed) & varying
        missing = [k for k in length.eager if k.in_model and _key(k) in varying - held]
        if not missing:
            continue
        instead = [k for k in length.replayed if k.in_model and _key(k) in held - eager[position]]
        message = f"at {length.tokens} tokens an eager step runs {_names(missing)}, but the graph "
        message += f"runs {_names(instead)}" if instead else "does not"
        # The length whose choice the graph holds.
        origin = max(range(len(lengths)), key=lambda n: (-len((eager[n] & varying) ^ held), n == position, n))
        culprit = next((kernel for kernel in missing if "::" not in kernel.name), missing[0])
        if origin < position:
            return Switch(culprit, True, f"{message}, as eager steps do at {lengths[origin].tokens} tokens")
        if origin > position:
            message += f", as eager steps do at {lengths[origin].tokens} tokens"
            # A kernel for long contexts usually serves short ones too, unless its inputs are not prepared.
            if _keys(length.replayed, False) != _keys(lengths[origin].replayed, False):
                return Switch(culprit, True, f"{message}, while its inputs are prepared in another way")
            doubtful = doubtful or Switch(culprit, False, f"{message}. That is sound if it serves any length")
    return doubtful


def _names(kernels: Sequence[Kernel]) -> str:
    ranked = sorted(kernels, key=lambda kernel: "::" in kernel.name)
    names = ", ".join(f"{kernel.name} ({kernel.where})" for kernel in ranked[:_MOST_NAMED])
    return names + f" and {len(kernels) - _MOST_NAMED} more" * (len(kernels) > _MOST_NAMED)
