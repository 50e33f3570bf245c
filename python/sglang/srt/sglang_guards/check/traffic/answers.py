"""What the check reads of a server's answers. No answer is used before it has been through here."""

import json
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from ...launch.server.layout import Layout
from ..analysis import coverage
from ..analysis.values import Logprob

_Answer = TypeVar("_Answer")
_MOST_RANKS = 1024
_LONGEST_CHUNK = 1 << 20
_Size = Annotated[int, Meta(ge=1, le=_MOST_RANKS)]
_Name = Annotated[str, Meta(max_length=4096)]


class Unexpected(Exception):
    """SGLang does not answer so."""


def read(data: bytes, kind: type[_Answer]) -> _Answer:
    try:
        # Unlike msgspec's own parser, this one takes a NaN, which is a fault to report and no bad answer.
        return msgspec.convert(json.loads(data), kind)
    except msgspec.ValidationError as error:
        raise Unexpected(str(error)) from error
    except (ValueError, RecursionError, OverflowError) as error:
        raise Unexpected("it is not JSON") from error


class _Guards(Struct):
    """What the plugin adds."""

    patches: list[_Name] = []
    decode_graph: _Name | None = None


class _DpRankState(Struct):
    sglang_guards: _Guards = msgspec.field(default_factory=_Guards)


class _GraphPhase(Struct):
    backend: _Name | None = None


class ServerInfo(Struct):
    tp_size: _Size | None = None  # A router has none.
    dp_size: _Size | None = None
    attn_dp_size: _Size | None = None
    pp_size: _Size | None = None
    ep_size: _Size | None = None
    nnodes: _Size | None = None
    enable_dp_attention: bool | None = None
    version: _Name | None = None
    model_path: _Name | None = None
    max_req_input_len: int | None = None
    chunked_prefill_size: int | None = None
    page_size: int | None = None
    max_total_num_tokens: int | None = None
    enable_hierarchical_cache: bool | None = None
    max_running_requests: int | None = None
    max_queued_requests: int | None = None
    grammar_backend: str | None = None
    speculative_algorithm: str | None = None
    disaggregation_mode: str | None = None
    disaggregation_transfer_backend: str | None = None
    cuda_graph_config: dict[_Name, _GraphPhase] | None = None
    internal_states: list[_DpRankState] | None = None

    def __post_init__(self) -> None:
        layout = self.layout
        if self.tp_size and layout.tp % layout.attention_dp:
            raise ValueError(f"{layout} is no possible layout")
        if layout.ranks > _MOST_RANKS:
            raise ValueError(f"{layout} has more than {_MOST_RANKS} ranks")

    @property
    def layout(self) -> Layout:
        attention_dp, replicas = self.attn_dp_size or 1, self.dp_size or 1
        if self.enable_dp_attention and attention_dp == 1:
            attention_dp, replicas = replicas, 1
        others = (size or 1 for size in (self.pp_size, self.ep_size, self.nnodes))
        return Layout(self.tp_size or 1, attention_dp, replicas, *others)

    @property
    def prefills(self) -> bool:
        return self.disaggregation_mode != "decode"

    @property
    def fakes_transfers(self) -> bool:
        return not self.prefills and self.disaggregation_transfer_backend == "fake"

    @property
    def has_grammars(self) -> bool:
        return self.grammar_backend not in (None, "none")

    @property
    def room(self) -> int:
        """How many tokens a request can have beside a short prompt."""
        return max(1, (self.max_req_input_len or 0) - 64)

    @property
    def chunk(self) -> int | None:
        """The most tokens that a rank prefills at once, if a prompt may be longer."""
        size = self.chunked_prefill_size or 0
        return size if 0 < size < min(self.room, _LONGEST_CHUNK) else None

    @property
    def abilities(self) -> coverage.Abilities:
        return coverage.Abilities(
            self.layout,
            graphs=frozenset(phase for phase, mode in self.graph_modes.items() if mode != "disabled"),
            has_draft=self.speculative_algorithm not in (None, "NGRAM"),
            prefills=self.prefills,
            decodes=self.disaggregation_mode != "prefill",
            batches=not 0 < (self.max_running_requests or 0) < 2 * self.layout.attention_dp,
        )

    @property
    def patches(self) -> list[str]:
        """Those that every DP rank carries."""
        first, *others = self._guards
        shared = set(first.patches).intersection(*(other.patches for other in others))
        return [name for name in first.patches if name in shared]

    @property
    def graph_modes(self) -> dict[str, str]:
        """By phase. SGLang's own name for a piecewise decode graph is `breakable`."""
        modes = {name: phase.backend for name, phase in (self.cuda_graph_config or {}).items()}
        modes["decode"] = self._guards[0].decode_graph or modes.get("decode")
        return {name: mode for name, mode in modes.items() if mode}

    @property
    def _guards(self) -> list[_Guards]:
        return [state.sglang_guards for state in self.internal_states or [_DpRankState()]]


class ModelInfo(Struct):
    has_image_understanding: bool | None = None
    has_audio_understanding: bool | None = None


class _Reason(Struct):
    """Why a request ended, or failed."""

    type: str | None = None
    message: str | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.type, self.message))) or "no reason given"


class _Cached(Struct):
    host: int | None = None


class MetaInfo(Struct):
    cached_tokens_details: _Cached | None = None
    completion_tokens: int = 0
    dp_rank: int | None = None
    finish_reason: _Reason | None = None
    output_token_logprobs: list[Logprob] | None = None
    output_top_logprobs: list[list[Logprob] | None] | None = None

    @property
    def ending(self) -> str:
        return str(self.finish_reason or _Reason())


class Generation(Struct):
    meta_info: MetaInfo


class StreamEvent(Struct):
    """A stream has answered 200 before anything can go wrong, so its errors come as events."""

    meta_info: MetaInfo | None = None
    error: _Reason | str | None = None

    def __post_init__(self) -> None:
        if self.meta_info is None and not self.error:
            raise ValueError("an event has neither `meta_info` nor `error`")

    @property
    def problem(self) -> str | None:
        reason = self.meta_info.finish_reason if self.meta_info else None
        if self.error or (reason and reason.type == "abort"):
            return str(self.error or reason)
        return None


class ChatCompletion(Struct):
    choices: Annotated[list[dict[str, Any]], Meta(min_length=1)]
