"""The states that a server can enter, and which of them the trace shows.

The traffic can bring about a situation, such as a rank without a request beside one that decodes. What SGLang
makes of it, such as a padded batch, is SGLang's choice. A state whose situation never came about is missed,
and no pass can follow. One whose situation SGLang always met in another way is ruled out, unless the
only reason was that no batch of the check's suited the server's prefill graphs: then it is not shown.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...launch.server.layout import Layout
from ...trace import events
from ..report.record import Finding, RankState
from .timeline import Pass, Timeline


@dataclass(frozen=True)
class Abilities:
    """What its resolved arguments say."""

    layout: Layout
    graphs: frozenset[str]  # The phases that have any.
    has_draft: bool = False
    prefills: bool = True
    decodes: bool = True
    batches: bool = True  # Whether a rank runs more than one request at a time.


@dataclass
class Moment:
    """One batch, as one rank saw it."""

    step: Pass
    own: int
    tokens: list[int]  # Of each DP rank that is known, in the same unit as its own.
    drafts_eagerly: bool
    drafts_in_a_graph: bool
    suits_prefill_graphs: bool  # No rank has turned its batch down, as for its size.

    @property
    def phase(self) -> str:
        return "prefill" if self.step.start.anyone_prefills or self.step.shape == "prefill" else "decode"


_Test = Callable[[Moment], bool]


@dataclass(frozen=True)
class _Kind:
    name: str
    phase: str
    situation: _Test
    outcome: _Test = lambda moment: True
    eager_only: bool = False
    for_drafts: bool = False


def _kinds(server: Abilities) -> Iterator[_Kind]:
    layout = server.layout
    attention_tp = layout.tp // layout.attention_dp

    def idle(moment: Moment) -> bool:
        return moment.step.is_idle

    def busy(moment: Moment) -> bool:
        return not moment.step.is_idle

    def half_at_work(moment: Moment) -> bool:
        return idle(moment) and 2 * sum(map(bool, moment.tokens)) >= len(moment.tokens)

    def shorter(moment: Moment) -> bool:
        return busy(moment) and moment.own < max(moment.tokens)

    def has(*shapes: str) -> _Test:
        return lambda moment: not {*shapes}.isdisjoint(moment.step.shapes)

    for phase in ["prefill"] * server.prefills + ["decode"] * server.decodes:
        yield _Kind(f"a {phase}", phase, busy, for_drafts=True)
        if layout.attention_dp == 1:
            continue
        yield _Kind(f"idle beside a {phase}", phase, idle, for_drafts=True)
        yield _Kind(f"idle with no rows beside a {phase}", phase, idle, has("idle", "empty"), eager_only=True)
        if phase == "prefill" or server.batches:
            yield _Kind(f"a {phase} beside a larger one", phase, shorter, for_drafts=True)
        if attention_tp > 1:
            yield _Kind(
                f"a {phase} padded for attention TP", phase, busy, has("padded-busy"), eager_only=True
            )
    if layout.attention_dp == 1:
        return
    if server.decodes:
        yield _Kind(
            "idle with pad rows beside a decode", "decode", half_at_work, _has_pad_rows, eager_only=True
        )
    if server.has_draft and server.decodes:
        yield _Kind("idle as a verify step", "decode", half_at_work, has("idle-as-verify"), eager_only=True)
    if server.prefills:
        yield _Kind("idle as a prefill", "prefill", idle, has("idle-as-extend"))
    if server.prefills and server.decodes:
        yield _Kind("a decode beside a prefill", "prefill", busy, has("decode-beside-prefill"))


def _has_pad_rows(moment: Moment) -> bool:
    return bool((moment.step.padded or moment.step.start).rows)


def _ways(kind: _Kind, server: Abilities) -> Iterator[tuple[str, _Test, _Test]]:
    """Each way to run it, with what the situation and the outcome need besides."""

    def eager(moment: Moment) -> bool:
        return not moment.step.graphs

    def may_replay(moment: Moment) -> bool:
        return not moment.step.start.is_kept_eager

    yield "eager", eager, eager
    has_graphs = kind.phase in server.graphs and not kind.eager_only
    if has_graphs:
        yield "in a graph", may_replay, lambda moment: not eager(moment)
    if server.has_draft and kind.for_drafts:
        yield "in the draft, eager", eager, lambda moment: moment.drafts_eagerly
        if has_graphs:
            yield "in the draft, in a graph", may_replay, lambda moment: moment.drafts_in_a_graph


def states(server: Abilities, timeline: Timeline | None) -> list[RankState]:
    """Without a timeline, as on a live server, none is shown."""
    moments = list(_moments(timeline, server.layout)) if timeline else []
    found = []
    for kind in _kinds(server):
        met = [(rank, each) for rank, each in moments if each.phase == kind.phase and kind.situation(each)]
        for way, situation, outcome in _ways(kind, server):
            tried = [(rank, each) for rank, each in met if situation(each)]
            ranks = sorted({rank for rank, each in tried if kind.outcome(each) and outcome(each)})
            status = "reached" if ranks else "ruled-out" if tried else "missed" if timeline else "not-shown"
            if status == "ruled-out" and kind.phase == "prefill" and way.endswith("in a graph"):
                nearest = [each for _, each in tried if kind.outcome(each)] or [each for _, each in tried]
                status = status if any(each.suits_prefill_graphs for each in nearest) else "not-shown"
            found.append(RankState(f"{kind.name}, {way}", status, ranks))
    return found


def _moments(timeline: Timeline, layout: Layout) -> Iterator[tuple[int, Moment]]:
    # The ranks of one replica and pipeline stage run their batches in step.
    together: dict[tuple[int, int], dict[int, Pass]] = defaultdict(dict)
    drafts: dict[tuple[int, int], list[Pass]] = defaultdict(list)
    for rank, process in timeline.ranks.items():
        for step in process.passes:
            if step.start.is_draft:
                drafts[rank, step.batch].append(step)
            else:
                together[rank // layout.tp, step.batch].setdefault(rank, step)
    for (_, batch), steps in together.items():
        seen = {
            layout.dp_rank_of(rank): 0 if step.is_idle else step.start.rows for rank, step in steps.items()
        }
        suits = not any(batch in timeline.ranks[rank].unsuited for rank in steps)
        for rank, step in steps.items():
            tokens, own = list(seen.values()), seen[layout.dp_rank_of(rank)]
            # Ranks on other nodes are known only where SGLang tells each rank of its peers.
            if len(seen) < len(step.start.peer_rows):
                tokens, own = (
                    step.start.peer_rows,
                    step.start.peer_rows[layout.dp_rank_of(rank) % layout.attention_dp],
                )
            passes = drafts[rank, batch]
            replayed = batch in timeline.ranks[rank].replayed_between_passes or any(
                each.graphs for each in passes
            )
            yield rank, Moment(step, own, tokens, any(not each.graphs for each in passes), replayed, suits)


def missed(found: list[RankState], scenario: str) -> list[Finding]:
    names = "; ".join(state.name for state in found if state.status == "missed")
    return (
        [Finding("not-reached", [], scenario, "", f"no rank got into these states: {names}")] if names else []
    )


def limits(server: Abilities, is_replay: bool) -> list[Finding]:
    """What a pass must not be taken for."""
    said = {
        "without DP attention a pass shows nothing about idle ranks": server.layout.attention_dp == 1,
        "only the report's requests were sent, so a pass shows only that they no longer fail": is_replay,
    }
    return [Finding("coverage", [], "startup", "", message) for message, holds in said.items() if holds]


def features(timeline: Timeline) -> list[str]:
    """The parts of the server that were seen to run."""
    calls = {
        (call.event.library, call.event.operation)
        for process in timeline.ranks.values()
        for made in process.collectives.values()
        for call in made
    }
    passes, libraries = timeline.passes, {library for library, _ in calls}
    ran = {
        "DeepEP's normal mode": ("DeepEP", "dispatch") in calls,
        "DeepEP's low-latency mode": ("DeepEP", "low_latency_dispatch") in calls,
        "DeepGEMM's MegaMoE": "DeepGEMM" in libraries,
        "FlashInfer's all-to-all": ("FlashInfer", "moe_a2a_dispatch") in calls,
        "FlashInfer's fused all-reduce": ("FlashInfer", "allreduce_fusion") in calls,
        "custom NVLink collectives": "NVLink" in libraries,
        "a draft model": any(step.start.is_draft for step in passes),
        "verify steps": any(step.shape == "target-verify" for step in passes),
        "sampling": any(
            isinstance(event, events.Drawn) for each in timeline.ranks.values() for *_, event in each.shared
        ),
        "two-batch overlap": any("two-batch" in step.shapes for step in passes),
    }
    return [*(name for name, seen in ran.items() if seen), *sorted(timeline.features)]
