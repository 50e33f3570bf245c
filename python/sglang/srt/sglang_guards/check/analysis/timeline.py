"""What each of the server's processes has done so far, read from the files they write."""

import bisect
import itertools
import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...launch.server.layout import Layout
from ...trace import events
from ...trace.ledger import Entry

_KINDS = {kind.__name__: kind for kind in events.Event.__subclasses__()}
Group = tuple[str, tuple[int, ...]]


@dataclass
class Pass:
    """One forward pass of one rank."""

    scenario: str
    start: events.Step
    batch: int = 0
    padded: events.Padded | None = None
    ended: bool = False
    graphs: list[int] = field(default_factory=list)  # Those that it replayed.
    # Only for a stretched step.
    length: int = 0
    kernels: list[events.Kernel] = field(default_factory=list)

    @property
    def is_idle(self) -> bool:
        return self.start.mode == "IDLE" or not self.start.rows

    @property
    def shapes(self) -> list[str]:
        """Its shape, and what else about it has been known to matter."""
        start, padded = self.start, self.padded
        remarks = {
            "decode-beside-prefill": start.is_recast
            or (start.anyone_prefills and self.shape in ("decode", "target-verify")),
            "padded-busy": not self.is_idle and padded and padded.rows > start.rows,
            "two-batch": padded and padded.halves,
            "empty-half": padded and 0 in padded.halves,
        }
        return [self.shape, *(remark for remark, holds in remarks.items() if holds)]

    @property
    def shape(self) -> str:
        """What the rank did, in the report's words."""
        if not self.is_idle:
            return {"EXTEND": "prefill"}.get(self.start.mode, self.start.mode.lower().replace("_", "-"))
        final = self.padded or self.start
        if final.mode == "IDLE" and self.graphs and not self.padded:
            return "idle-in-graph"
        if final.mode == "IDLE":
            return "padded-idle" if final.rows else "idle"
        if self.start.mode != "IDLE":
            return "empty"
        return "idle-as-verify" if final.mode == "TARGET_VERIFY" else "idle-as-extend"


@dataclass
class CollectiveCall:
    """A collective that a rank has launched."""

    scenario: str
    batch: int
    event: events.Collective
    replayed: bool = False
    refused_at: str = ""  # The line that kept its step out of a graph.


class Accounted(NamedTuple):
    """A batch that has a ledger."""

    number: int  # Of the ledger.
    scenario: str
    prefills: bool
    in_graph: bool
    is_busy: bool


class Handed(NamedTuple):
    moment: float
    rank: int
    event: events.Handover


@dataclass
class Process:
    pid: int
    rank: int | None = None
    activity: str = "starting"
    patches: list[str] | None = None
    weights: dict[str, list[int]] | None = None  # The shapes of the target model's, if they are random.
    passes: list[Pass] = field(default_factory=list)
    batches: int = 0  # How many it has finished.
    collectives: dict[Group, list[CollectiveCall]] = field(default_factory=lambda: defaultdict(list))
    graphs: dict[int, list[events.Kernel | events.Collective]] = field(default_factory=dict)
    capturing: int = 0
    refused_at: str = ""
    # By (scenario, kernel, place).
    empty_grids: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    # The first call of a compiled kernel with no rows, by (kernel, place), with its scenario.
    zero_rows: dict[tuple[str, str], tuple[str, events.Launch]] = field(default_factory=dict)
    last_launch: events.Launch | None = None
    failure: tuple[str, events.Failure] | None = None
    gaps: list[events.Gap] = field(default_factory=list)
    suspicions: list[tuple[str, events.Suspicion]] = field(default_factory=list)
    stalled: tuple[float, events.Stalled] | None = None  # Since when.
    replayed_between_passes: set[int] = field(default_factory=set)  # In these batches, as a draft does.
    ledgers: list[Accounted] = field(default_factory=list)
    entries: dict[int, list[Entry]] = field(default_factory=dict)  # By the ledger's number.
    unsuited: set[int] = field(default_factory=set)  # The batches that did not suit a prefill graph.
    sized: events.Sized | None = None
    peaks: dict[str, list[events.Peak]] = field(default_factory=lambda: defaultdict(list))  # By scenario.
    # What ranks that serve the same requests have in common, with its scenario and batch.
    shared: list[tuple[str, int, events.Drawn | events.HostCalls]] = field(default_factory=list)
    is_resting: bool = False
    read_bytes: int = 0

    @property
    def in_pass(self) -> bool:
        return bool(self.passes) and not self.passes[-1].ended


class Timeline:
    def __init__(self, folder: Path, layout: Layout) -> None:
        self.processes: dict[int, Process] = {}
        self.probes: set[str] = set()
        self.lost_hooks: set[str] = set()
        self.marked_pad_rows = False
        self.held: set[str] = set()
        self.features: set[str] = set()
        self.handovers: dict[tuple[int, str], list[Handed]] = {}  # By room and stage.
        self.marks_lost_in: set[str] = set()
        self.addresses_unchecked_in: set[str] = set()
        self.request_error: events.RequestError | None = None
        self.last_news = time.monotonic()
        self._folder, self._layout = folder, layout
        self._starts, self._scenarios = [0.0], ["startup"]

    @property
    def ranks(self) -> dict[int, Process]:
        found = {process.rank: process for process in self.processes.values() if process.rank is not None}
        return dict(sorted(found.items()))

    @property
    def passes(self) -> list[Pass]:
        """Of all ranks."""
        return [step for process in self.ranks.values() for step in process.passes]

    @property
    def weights(self) -> dict[str, list[int]]:
        """Of all pipeline stages."""
        return {name: shape for each in self.ranks.values() for name, shape in (each.weights or {}).items()}

    @property
    def in_pass(self) -> bool:
        return any(process.in_pass for process in self.ranks.values())

    @property
    def is_at_rest(self) -> bool:
        """Every rank says so, and none lags a batch behind. Ranks that do not run in step never show this."""
        states = {(process.is_resting, process.batches) for process in self.ranks.values()}
        return len(states) == 1 and states.pop()[0]

    @property
    def has_failure(self) -> bool:
        return any(process.failure for process in self.processes.values())

    @property
    def has_silent_fault(self) -> bool:
        return any(event.is_fault for process in self.processes.values() for _, event in process.suspicions)

    @property
    def has_wrong_transfer(self) -> bool:
        return any(
            event.kind == "transfer" for each in self.processes.values() for _, event in each.suspicions
        )

    @property
    def scenario(self) -> str:
        return self._scenarios[-1]

    def doing(self) -> str:
        """In a few words, what most ranks are at."""
        ranks = self.ranks.values()
        if passes := max((len(process.passes) for process in ranks), default=0):
            return "warming up, " * (self.scenario == "startup") + f"forward pass {passes}"
        if not ranks:
            return "importing SGLang"
        ((activity, count),) = Counter(process.activity for process in ranks).most_common(1)
        return f"{activity} ({count} of {self._layout.ranks} ranks)"

    def has_begun(self, scenario: str) -> bool:
        return scenario in self._scenarios

    def begin(self, scenario: str) -> None:
        self._starts.append(time.time())
        self._scenarios.append(scenario)
        self.last_news = time.monotonic()

    def refresh(self) -> None:
        for path in self._folder.glob("*.jsonl"):
            process = self.processes.setdefault(int(path.stem), Process(int(path.stem)))
            with path.open("rb") as file:
                file.seek(process.read_bytes)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
            process.read_bytes += len(whole_lines) + len(newline)
            for line in whole_lines.splitlines():
                kind, moment, fields = json.loads(line)
                self._take(process, _KINDS[kind](**fields), moment)
                if kind not in ("Stalled", "Resumed"):
                    self.last_news = time.monotonic()

    def _take(self, process: Process, event: events.Event, moment: float) -> None:
        scenario = self._scenarios[bisect.bisect(self._starts, moment) - 1]
        if scenario == "startup" and (process.passes or _is_in_a_step(event)):
            scenario = "warmup"
        match event:
            case events.Kernel() | events.Collective() if process.capturing:
                process.graphs[process.capturing].append(event)
            case events.Kernel() | events.Collective():
                _run(process, event, scenario)
            case events.Capture():
                process.capturing, process.graphs[event.graph] = event.graph, []
            case events.CaptureEnd():
                process.capturing = 0
            case events.GraphRefused():
                process.refused_at = event.where
            case events.Replay():
                process.refused_at = ""
                for captured in process.graphs.get(event.graph, ()):
                    _run(process, captured, scenario, replayed=True)
                if process.in_pass:
                    process.passes[-1].graphs.append(event.graph)
                else:
                    process.replayed_between_passes.add(process.batches)
            case events.Stretched():
                process.passes[-1].length = event.length
            case events.BatchEnd():
                process.batches += 1
                process.refused_at = ""
            case events.Launch():
                process.last_launch = event
                if event.grid is None and _has_zero_rows(event):
                    process.zero_rows.setdefault((event.name, event.where), (scenario, event))
                if event.grid and 0 in event.grid and process.in_pass and process.passes[-1].is_idle:
                    process.empty_grids[scenario, event.name, event.where] += 1
            case events.Ledger():
                _account(process, event, scenario)
            case events.Drawn() | events.HostCalls():
                process.shared.append((scenario, process.batches, event))
            case events.PrefillGraphRefused():
                process.unsuited.add(process.batches)
            case events.Resting():
                process.is_resting = True
            case events.Step():
                process.is_resting = False
                process.passes.append(Pass(scenario, event, process.batches))
            case events.Padded() if process.in_pass:
                process.passes[-1].padded = event
            case events.StepEnd():
                process.passes[-1].ended = True
            case events.Rank():
                process.rank = self._layout.global_rank(event.tp, event.pp, event.dp)
            case events.Activity():
                process.activity = event.text
            case events.RandomWeights() if process.weights is None:
                process.weights = event.shapes
            case events.Sized():
                process.sized = event
            case events.Peak():
                process.peaks[scenario].append(event)
            case events.Patches():
                process.patches = event.names
            case events.Failure() if not process.failure:
                process.failure = scenario, event
            case events.RequestError():
                self.request_error = event
            case events.Gap():
                process.gaps.append(event)
            case events.Held():
                self.held.add(event.request)
            case events.Handover():
                handed = Handed(moment, process.rank or 0, event)
                self.handovers.setdefault((event.room, event.stage), []).append(handed)
            case events.Feature():
                self.features.add(event.name)
            case events.Stalled():
                process.stalled = moment, event
            case events.Resumed():
                process.stalled = None
            case events.Suspicion():
                process.suspicions.append((scenario, event))
            case events.PadRowsMarked():
                self.marked_pad_rows = True
            case events.MarkLost():
                self.marks_lost_in.add(event.name)
            case events.AddressesUnchecked():
                self.addresses_unchecked_in.add(event.kernel)
            case events.HookLost():
                self.lost_hooks.add(event.target)
            case events.Probe():
                self.probes.add(event.name)


def _is_in_a_step(event: events.Event) -> bool:
    """The first may fail while its batch is made ready, before any forward pass."""
    frames = event.frames if isinstance(event, events.Failure) else ()
    return isinstance(event, events.Step) or any(function.startswith("event_loop") for *_, function in frames)


def _account(process: Process, ledger: events.Ledger, scenario: str) -> None:
    entries = [
        Entry(kind, rows, tuple(inputs), tuple(numbers), *words)
        for kind, rows, inputs, numbers, *words in ledger.entries
    ]
    process.entries.setdefault(ledger.number, entries)
    passes = [*itertools.takewhile(lambda step: step.batch == process.batches, reversed(process.passes))]
    prefills, in_graph = any(step.shape == "prefill" for step in passes), any(step.graphs for step in passes)
    is_busy = not all(step.is_idle for step in passes)
    process.ledgers.append(Accounted(ledger.number, scenario, prefills, in_graph, is_busy))


def _has_zero_rows(launch: events.Launch) -> bool:
    """An empty vector among full tensors only stands for an optional argument."""
    empty = [shape for shape in launch.shapes if shape[:1] == [0]]
    return any(len(shape) > 1 for shape in empty) or 0 < len(empty) == len(launch.shapes)


def _run(
    process: Process, event: events.Kernel | events.Collective, scenario: str, replayed: bool = False
) -> None:
    if isinstance(event, events.Collective):
        call = CollectiveCall(scenario, process.batches, event, replayed, process.refused_at)
        process.collectives[event.group, tuple(event.members)].append(call)
    elif process.in_pass and process.passes[-1].length:
        process.passes[-1].kernels.append(event)
