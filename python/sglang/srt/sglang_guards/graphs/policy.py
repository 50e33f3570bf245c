"""Decides how much of a decode step a CUDA graph may hold."""

from __future__ import annotations

import enum
from collections.abc import Collection, Mapping
from typing import NamedTuple

LONG_CONTEXT = 131072
# The (library, version) pairs in which TRT-LLM attention has been shown to switch kernels at that length.
SHOWN_TO_SWITCH: frozenset[tuple[str, str]] = frozenset()
_BLACKWELL = range(10, 13)
# Their indexers and compressors read the attention metadata from the model's own code.
_NOT_SEPARABLE = ("dsa", "nsa", "dsv4", "qsa")


class Mode(str, enum.Enum):
    FULL = "full"
    PIECEWISE = "piecewise"
    DISABLED = "disabled"


class GraphSetting(enum.Enum):
    AUTO = "auto"
    LONG_CONTEXT = "long-context"  # The rule holds whatever the versions.
    PIECEWISE = "piecewise"


class Facts(NamedTuple):
    capability: tuple[int, int] | None
    """None on anything but an NVIDIA GPU."""
    backend: str
    """The decode attention backend, followed by `/` and its kernel if it has a choice of them."""
    versions: Mapping[str, str]
    context_length: int
    requested: Mode
    explicit: bool
    """Whether the user asked for that mode, rather than SGLang's defaults."""
    obstacle: str | None = None
    """A feature of this server that piecewise decode does not support."""


class Decision(NamedTuple):
    mode: Mode
    warning: str | None = None


def obstacle(facts: Facts) -> str | None:
    """Why attention cannot be taken out of the graph, if it cannot."""
    name = facts.backend.partition("/")[0]
    if facts.capability is None:
        return "this platform"
    return f"the {name} attention backend" if name in _NOT_SEPARABLE else facts.obstacle


def in_force(
    chosen: GraphSetting,
    versions: Mapping[str, str],
    switching: Collection[tuple[str, str]] = SHOWN_TO_SWITCH,
) -> bool:
    """Whether any server may be denied full graphs."""
    return chosen is not GraphSetting.AUTO or any(pair in switching for pair in versions.items())


def decide(
    facts: Facts,
    chosen: GraphSetting = GraphSetting.AUTO,
    switching: Collection[tuple[str, str]] = SHOWN_TO_SWITCH,
) -> Decision:
    reason = _reason(facts, chosen, switching)
    blocked = obstacle(facts)
    if facts.requested is Mode.PIECEWISE and blocked:
        return Decision(
            Mode.DISABLED,
            f"decode runs without a CUDA graph, as piecewise decode does not support {blocked}."
            " For full graphs, pass --cuda-graph-backend-decode full",
        )
    if facts.requested is not Mode.FULL or reason is None:
        return Decision(facts.requested)
    if facts.explicit:
        return Decision(
            Mode.FULL,
            f"decode keeps the full CUDA graphs that you asked for, though {reason}."
            " Leave that option out to keep attention out of the graph",
        )
    override = "To keep full graphs, pass --cuda-graph-backend-decode full"
    if blocked:
        outcome = (
            f"decode runs without a CUDA graph: {reason}, and piecewise decode does not support {blocked}"
        )
        return Decision(Mode.DISABLED, f"{outcome}. {override}")
    return Decision(Mode.PIECEWISE, f"decode attention runs outside the CUDA graph: {reason}. {override}")


def _reason(facts: Facts, chosen: GraphSetting, switching: Collection[tuple[str, str]]) -> str | None:
    """Why a full graph might not replay what an eager step would run."""
    if chosen is GraphSetting.PIECEWISE:
        return "SGLANG_GUARDS_DECODE_GRAPH is piecewise"
    on_blackwell = facts.capability is not None and facts.capability[0] in _BLACKWELL
    at_risk = on_blackwell and "trtllm" in facts.backend and facts.context_length > LONG_CONTEXT
    if at_risk and in_force(chosen, facts.versions, switching):
        return (
            f"on Blackwell, {facts.backend} may choose its kernel by length, and the context of"
            f" {facts.context_length} tokens is over {LONG_CONTEXT}"
        )
    return None
