"""Decides how much of a decode step a CUDA graph may hold."""

from __future__ import annotations

import enum
import sys
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

LONG_CONTEXT = 131072
# The (library, version) pairs in which TRT-LLM attention has been shown to switch kernels at that length.
SHOWN_TO_SWITCH: frozenset[tuple[str, str]] = frozenset()
_BLACKWELL = range(10, 13)
# Its indexer reads the attention metadata from the model's own code.
_NOT_SEPARABLE = ("qsa",)
# Outside the graph too, these give their kernel the graph's metadata, in which the length is the context's.
_WITH_GRAPH_METADATA = ("dsa", "nsa")


class Mode(str, enum.Enum):
    FULL = "full"
    PIECEWISE = "piecewise"
    DISABLED = "disabled"


class GraphSetting(enum.Enum):
    AUTO = "auto"
    LONG_CONTEXT = "long-context"  # The rule holds whatever the versions.
    PIECEWISE = "piecewise"


class KnownSwitch(NamedTuple):
    """The setting that says on which side of a length the full graph holds the wrong kernel."""

    side: Literal["above", "below"]
    tokens: int

    @property
    def value(self) -> str:
        return f"piecewise-{self.side}:{self.tokens}"

    @property
    def full_lengths(self) -> range:
        return range(self.tokens + 1) if self.side == "above" else range(self.tokens, sys.maxsize)


Setting = GraphSetting | KnownSwitch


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


def obstacle(facts: Facts, chosen: Setting) -> str | None:
    """Why attention cannot be taken out of the graph, or why that would not help."""
    name = facts.backend.partition("/")[0]
    if facts.capability is None:
        return "this platform"
    if name in _WITH_GRAPH_METADATA and facts.requested is Mode.FULL and _leaves_it_to_the_rule(chosen):
        return f"that rule on the {name} attention backend"
    return f"the {name} attention backend" if name in _NOT_SEPARABLE else facts.obstacle


def known_switch(facts: Facts, chosen: Setting) -> KnownSwitch | None:
    """Of a server with piecewise decode. None means that no step replays a full graph."""
    if facts.explicit or chosen is GraphSetting.PIECEWISE:
        return None
    if isinstance(chosen, KnownSwitch):
        return chosen
    # A capture shows `trtllm_mla` one-token requests but the context's length, so it may hold either side.
    is_known = facts.backend == "trtllm_mha" and _is_at_risk(facts)
    return KnownSwitch("above", LONG_CONTEXT) if is_known else None


def in_force(
    chosen: Setting,
    versions: Mapping[str, str],
    switching: Collection[tuple[str, str]] = SHOWN_TO_SWITCH,
) -> bool:
    """Whether any server may be denied full graphs."""
    return chosen is not GraphSetting.AUTO or any(pair in switching for pair in versions.items())


def decide(
    facts: Facts,
    chosen: Setting = GraphSetting.AUTO,
    switching: Collection[tuple[str, str]] = SHOWN_TO_SWITCH,
) -> Decision:
    reason = _reason(facts, chosen, switching)
    blocked = obstacle(facts, chosen)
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
    outcome = "decode attention runs outside the CUDA graph"
    if switch := known_switch(facts, chosen):
        outcome += f" in steps {switch.side} {switch.tokens} tokens"
    return Decision(Mode.PIECEWISE, f"{outcome}: {reason}. {override}")


def _leaves_it_to_the_rule(chosen: Setting) -> bool:
    return chosen in (GraphSetting.AUTO, GraphSetting.LONG_CONTEXT)


def _is_at_risk(facts: Facts) -> bool:
    on_blackwell = facts.capability is not None and facts.capability[0] in _BLACKWELL
    return on_blackwell and "trtllm" in facts.backend and facts.context_length > LONG_CONTEXT


def _reason(facts: Facts, chosen: Setting, switching: Collection[tuple[str, str]]) -> str | None:
    """Why a full graph might not replay what an eager step would run."""
    if not _leaves_it_to_the_rule(chosen):
        return f"SGLANG_GUARDS_DECODE_GRAPH is {chosen.value}"
    if _is_at_risk(facts) and in_force(chosen, facts.versions, switching):
        return (
            f"on Blackwell, {facts.backend} may choose its kernel by length, and the context of"
            f" {facts.context_length} tokens is over {LONG_CONTEXT}"
        )
    return None
