"""Finds a choice of kernel that eager steps make by length, and that a graph has frozen.

A graph may differ from an eager step in many sound ways, so only the kernels count that eager steps run at
some lengths and not at others. At each length they are looked for in the graph that SGLang replayed for it.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...graphs.policy import GraphSetting, KnownSwitch, Setting
from ...graphs.setting import NAME
from ...trace.events import Kernel
from ..report.record import Finding
from .timeline import Process, Timeline

_MOST_NAMED = 3
_TRIED_AT_ONCE = 3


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
    held: int
    """A length at which eager steps choose what the graph holds."""


@dataclass(frozen=True)
class Bounds:
    """Of the lengths tried, the two that are nearest to a switch."""

    right: int
    """The graph is right here, and at every length tried on this side."""
    wrong: int


def findings(timeline: Timeline) -> tuple[list[Finding], list[Finding]]:
    """The faults and the warnings."""
    found: dict[tuple[bool, str], Finding] = {}
    for rank, process in timeline.ranks.items():
        switch, near = _switch_of(process)
        if switch:
            scenario = next(step.scenario for step in process.passes if step.length and step.graphs)
            place, message = switch.kernel.where, f"{switch.message}. {_advice(near)}"
            finding = Finding("graph", [], scenario, place, message, switch.kernel.name)
            found.setdefault((switch.is_wrong, place), finding).ranks.append(rank)
    faults, warnings = ([each for key, each in found.items() if key[0] is wrong] for wrong in (True, False))
    return faults, warnings


def lengths_to_try(timeline: Timeline) -> list[int]:
    """Eager steps at these would narrow down where a wrong switch is. There are none once that is known."""
    for process in timeline.ranks.values():
        switch, near = _switch_of(process)
        if switch and switch.is_wrong and near:
            low, high = sorted((near.right, near.wrong))
            parts = _TRIED_AT_ONCE + 1
            return sorted({low + (high - low) * part // parts for part in range(1, parts)} - {low})
    return []


def _switch_of(process: Process) -> tuple[Switch | None, Bounds | None]:
    stretched = [step for step in process.passes if step.length and step.ended]
    eager = {step.length: step.kernels for step in reversed(stretched) if not step.graphs}
    lengths = [
        Length(step.length, eager[step.length], step.kernels)
        for step in stretched
        if step.graphs and step.length in eager
    ]
    switch = compare(lengths)
    return switch, bounds(lengths, eager, switch.held) if switch else None


def bounds(compared: Sequence[Length], eager: Mapping[int, Sequence[Kernel]], held: int) -> Bounds | None:
    """None unless the graph's choice is that of the shortest or of the longest lengths."""
    common = set.intersection(*(_keys(length.eager) for length in compared))
    choices = {tokens: _keys(kernels) - common for tokens, kernels in eager.items()}
    for tried in (sorted(choices), sorted(choices, reverse=True)):
        right = list(itertools.takewhile(lambda tokens: choices[tokens] == choices[held], tried))
        if held in right and len(right) < len(tried):
            return Bounds(right[-1], tried[len(right)])
    return None


def _advice(near: Bounds | None) -> str:
    setting: Setting = GraphSetting.PIECEWISE
    if near:
        setting = KnownSwitch("above" if near.right < near.wrong else "below", near.right)
    return (
        f"If the choice is made in the attention backend, {NAME}={setting.value} mends it."
        " --cuda-graph-backend-decode disabled avoids it wherever it is made"
    )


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
        tokens = lengths[origin].tokens
        message += f", as eager steps do at {tokens} tokens"
        if origin < position:
            return Switch(culprit, True, message, tokens)
        if origin > position:
            # A kernel for long contexts usually serves short ones too, unless its inputs are not prepared.
            if _keys(length.replayed, False) != _keys(lengths[origin].replayed, False):
                return Switch(
                    culprit, True, f"{message}, while its inputs are prepared in another way", tokens
                )
            doubtful = doubtful or Switch(
                culprit, False, f"{message}. That is sound if it serves any length", tokens
            )
    return doubtful


def _names(kernels: Sequence[Kernel]) -> str:
    ranked = sorted(kernels, key=lambda kernel: "::" in kernel.name)
    names = ", ".join(f"{kernel.name} ({kernel.where})" for kernel in ranked[:_MOST_NAMED])
    return names + f" and {len(kernels) - _MOST_NAMED} more" * (len(kernels) > _MOST_NAMED)
