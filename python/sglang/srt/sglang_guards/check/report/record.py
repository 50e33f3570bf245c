"""The outcome of a check. Its JSON form is a contract: add fields, never change one."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT = 1
EXIT_STATUS = {"pass": 0, "fault": 1, "unknown": 3}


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

    @property
    def verdict(self) -> str:
        return "fault" if self.faults else "unknown" if self.unknowns else "pass"

    def to_json(self) -> str:
        fields: dict[str, Any] = {"format": FORMAT, "verdict": self.verdict, **asdict(self)}
        return json.dumps(fields, indent=2) + "\n"
