"""The outcome of a check, and the one schema of its JSON: add fields, with defaults, and never change one."""

import copy
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ..traffic.rounds import Round

FORMAT = 1
_EXIT_STATUS = {"pass": 0, "fault": 1, "unknown": 3}
_REFUSED = 2


@dataclass
class Finding:
    kind: str
    ranks: list[int]
    scenario: str
    where: str
    message: str
    kernel: str | None = None
    patch: str | None = None
    stack: list[str] = field(default_factory=list)
    fixed_in: str | None = None
    # The text of the line that `where` names.
    source: str | None = None
    # By rank, the shapes of the forward pass in which it failed.
    steps: dict[int, list[str]] = field(default_factory=dict)
    # With --confirm: whether the fault was gone with that patch alone. None if that was not settled.
    confirmed: bool | None = None
    # The newest release, if the same requests were tried on it and failed alike.
    also_in: str | None = None
    # For a fault of the command: what to change.
    advice: str | None = None
    # What else marks a fault that has no stack, by name, for a patch to be matched with.
    signs: list[str] = field(default_factory=list)

    def take_back_the_advice(self) -> None:
        """For when its patch was tried, and the fault stayed."""
        self.patch, self.fixed_in, self.confirmed = None, None, False


@dataclass
class RankState:
    """One that the server's arguments allow."""

    name: str
    status: str  # reached, ruled-out (by SGLang), missed, or not-shown
    ranks: list[int]


@dataclass
class LayerSums:
    """The parts of one layer whose results are sums over ranks."""

    layer: str
    proved: list[str]
    not_followed: list[str]


@dataclass
class Reference:
    """Another server with the same weights, and how far the checked one's logprobs were from its."""

    url: str  # Empty for one that the check started.
    layout: str
    logprob_difference: float | None  # The mean, in the scenario where it is largest.
    noise: float | None
    tolerance: float


@dataclass
class Memory:
    """The forecast for the fullest rank, with every layer. What it did not get as far as is None."""

    rank: int
    card_gib: float
    weights_gib: float
    error_gib: float
    kv_cache_gib: float | None = None
    kv_tokens: int | None = None
    graphs_gib: float | None = None
    free_at_ready_gib: float | None = None
    # What the traffic takes on top of a server that is ready, and how far that traffic went.
    peak_gib: float | None = None
    prompt_tokens: int | None = None
    requests: int | None = None


@dataclass
class Reproducer:
    """The requests that led to the fault, for --replay."""

    smallest: bool
    rounds: list[Round]


@dataclass
class Report:
    on: str
    gpu: str = ""
    sglang: str = ""
    model: str = ""
    layout: str = ""
    patches: list[str] | None = None
    faults: list[Finding] = field(default_factory=list)
    unknowns: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Requests answered, by scenario; and what each rank did, by rank and scenario.
    requests: dict[str, int] = field(default_factory=dict)
    ranks: dict[int, dict[str, list[str]]] = field(default_factory=dict)
    # Where values are real: how far apart one prompt's logprobs were, and how far they may be.
    logprob_difference: float | None = None
    tolerance: float | None = None
    logs: str | None = None
    seconds: float = 0
    # The CUDA graph mode that the server resolved, by phase.
    graphs: dict[str, str] = field(default_factory=dict)
    unproven: list[Finding] = field(default_factory=list)
    # What the user must change before SGLang starts their command, and the command with those changes.
    corrections: list[str] = field(default_factory=list)
    corrected_command: str | None = None
    # The scenarios that ran to their end.
    finished: list[str] = field(default_factory=list)
    # The command that repeats this check, without its secrets.
    command: str | None = None
    coverage: list[RankState] = field(default_factory=list)
    # The parts of the server that were seen to run.
    features: list[str] = field(default_factory=list)
    seed: int | None = None
    reproducer: Reproducer | None = None
    # Whether pad rows were followed, and the kernels and operators in which they were lost sight of.
    pad_rows_followed: bool = False
    pad_rows_lost_in: list[str] = field(default_factory=list)
    # How far apart one prompt's logprobs were in batches where no rank idled.
    noise: float | None = None
    # Of a server that the check started: prefill, decode or both, and where the deployment has it.
    role: str | None = None
    source: str | None = None
    sums: list[LayerSums] = field(default_factory=list)
    reference: Reference | None = None
    # With --known: the faults that the earlier report has too. They leave the verdict as it is.
    known: list[Finding] = field(default_factory=list)
    # Where releases are compared: this one's --sglang, and the patches without which it has a fault.
    compared: str | None = None
    needs: list[str] | None = None
    may_need_more: bool = False  # The search for those did not get to its end.
    not_run: list[str] = field(default_factory=list)  # Features that the command has.
    cut: list[str] = field(default_factory=list)
    substitutes: list[str] = field(default_factory=list)
    peer: str | None = None  # The server of the other role that it ran beside.
    memory: Memory | None = None
    fit_unjudged: str | None = None  # Why, if there is no forecast.
    # The Triton kernels of which some launch was not run to its end.
    addresses_unchecked_in: list[str] = field(default_factory=list)
    # Those of the notes that nearly every run has, or that change nothing in what its verdict means.
    routine_notes: list[str] = field(default_factory=list)

    def note_routine(self, note: str) -> None:
        self.notes.append(note)
        self.routine_notes.append(note)

    @property
    def verdict(self) -> str:
        return "fault" if self.faults else "unknown" if self.unknowns else "pass"

    @property
    def is_refused(self) -> bool:
        return any(finding.kind == "refused" for finding in self.unknowns)

    @property
    def exit_status(self) -> int:
        return _REFUSED if self.is_refused and not self.faults else _EXIT_STATUS[self.verdict]

    @property
    def findings(self) -> list[Finding]:
        return [*self.faults, *self.known, *self.unknowns, *self.warnings, *self.unproven]

    def with_text(self, change: Callable[[str], str]) -> "Report":
        """A copy in which all text that can hold other people's words has been through `change`."""
        new = copy.deepcopy(self)
        new.sglang, new.model = change(self.sglang), change(self.model)
        new.notes, new.corrections = [*map(change, self.notes)], [*map(change, self.corrections)]
        new.routine_notes = [*map(change, self.routine_notes)]
        new.patches = self.patches and [*map(change, self.patches)]
        new.graphs = {change(phase): change(mode) for phase, mode in self.graphs.items()}
        new.source = self.source and change(self.source)
        new.compared = self.compared and change(self.compared)
        new.command = self.command and change(self.command)
        new.corrected_command = self.corrected_command and change(self.corrected_command)
        if new.reference:
            new.reference.url = change(new.reference.url)
        for finding in new.findings:
            finding.message = change(finding.message)
        return new

    def to_json(self) -> str:
        return to_json(self)


def worst(reports: Sequence[Report]) -> Report:
    """A fault, then a refusal, then an unknown, as their exit statuses rise."""
    return min(reports, key=lambda report: (not report.exit_status, report.exit_status))


def to_json(*reports: Report) -> str:
    """Of several, the worst stands at the top, where a reader of one report looks."""

    def fields(report: Report) -> dict[str, Any]:
        return {"format": FORMAT, "verdict": report.verdict, **asdict(report)}

    servers = {"servers": [*map(fields, reports)]} if reports[1:] else {}
    return json.dumps(fields(worst(reports)) | servers, indent=2, default=lambda flag: flag.value) + "\n"
