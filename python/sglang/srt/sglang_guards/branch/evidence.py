"""Reads the check reports that a pull request quotes."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

import msgspec

from ..common import inputs, settings
from ..common.errors import BadInput
from ..common.text import markdown_text, printable
from ..deployment import secrets
from .checkout import Checkout

_FORMAT = 1
_MOST_BYTES = 64 << 20
_UNVERSIONED = "(unversioned)"


class _Header(msgspec.Struct):
    format: int


class Finding(msgspec.Struct):
    ranks: list[int]
    scenario: str
    where: str
    message: str
    patch: str | None = None
    stack: list[str] = []
    source: str | None = None
    confirmed: bool | None = None
    """Whether a second server, with that patch alone, passed."""


class Request(msgspec.Struct):
    tokens: list[int]
    dp_rank: int | None
    new_tokens: int
    logprobs: bool = False
    scored: bool = False
    image: bool = False
    arrives: int = 0
    aborted: int | None = None
    sampling: dict[str, int | float | str] = {}


class Round(msgspec.Struct):
    prompts: list[Request]
    override: int = 0


class Reproducer(msgspec.Struct):
    smallest: bool
    rounds: list[Round]


class Run(msgspec.Struct):
    """The fields that are quoted. Any others, such as those of a later version, are ignored."""

    verdict: Literal["pass", "fault", "unknown"]
    on: str
    faults: list[Finding]
    unknowns: list[Finding] = []
    warnings: list[Finding] = []
    notes: list[str] = []
    gpu: str = ""
    sglang: str = ""
    model: str = ""
    layout: str = ""
    patches: list[str] | None = None
    """Those that the plugin applied, or None if the check could not see that."""
    requests: dict[str, int] = {}
    logprob_difference: float | None = None
    """How far apart one prompt's logprobs were. A simulation has none."""
    tolerance: float | None = None
    command: str | None = None
    reproducer: Reproducer | None = None

    def __post_init__(self) -> None:
        if (self.verdict == "fault") != bool(self.faults) or (self.verdict == "pass" and self.unknowns):
            raise ValueError("the verdict does not follow from the findings")
        if self.logprob_difference is not None and self.tolerance is None:
            raise ValueError("the logprob difference has no tolerance")

    @property
    def place(self) -> str:
        """In Markdown."""
        gpu = markdown_text(self.gpu)
        return {"sim": f"simulated {gpu} GPUs", "gpu": f"real {gpu} GPUs"}.get(self.on, "a live server")

    @property
    def model_name(self) -> str:
        """A path on the user's machine means nothing in a pull request."""
        path = PurePosixPath(self.model)
        return path.name if path.is_absolute() else self.model

    @property
    def serve_command(self) -> str | None:
        """Less the choice of patches, which is the plugin's business."""
        serve = (self.command or "").partition(" -- ")[2]
        return re.sub(rf"\b{settings.DISABLE}=('[^']*'|\S*) ", "", serve) or None

    def has_server_of(self, other: "Run") -> bool:
        if (self.on, self.gpu, self.model) != (other.on, other.gpu, other.model):
            return False
        if self.command and other.command and (self.serve_command or other.serve_command):
            # Their layouts may differ: only a server that came up has told the EP size that SGLang chose.
            return self.serve_command == other.serve_command
        return self.layout == other.layout  # An earlier release's report has no command.


def showing_the_lack_of(patch: str, runs: Sequence[Run]) -> Iterator[tuple[Run, Finding]]:
    """Findings that the check puts down to this patch, or that went away when it alone was added."""
    for run in (run for run in runs if patch not in (run.patches or ())):
        with_it = None if run.patches is None else {patch, *run.patches}
        twins = [other for other in runs if other.has_server_of(run) and {*(other.patches or ())} == with_it]
        passes = [{each.where for each in twin.warnings} for twin in twins if twin.verdict == "pass"]
        for finding in (*run.faults, *run.warnings):
            if finding.patch == patch or any(finding.where not in warned for warned in passes):
                yield run, finding
                break


def bearing_on(patch: str, runs: Sequence[Run]) -> list[Run]:
    """Those that show the fault which this patch mends, and those of the same server that carried it."""
    before = [run for run, _ in showing_the_lack_of(patch, runs)]
    after = [run for run in runs if patch in (run.patches or ()) and any(map(run.has_server_of, before))]
    return before + after


def read(file: Path, checkout: Checkout) -> Run:
    try:
        # Unlike msgspec's parser, this one takes what an editor or PowerShell saves: a BOM, or UTF-16.
        fields = json.loads(inputs.read(file, _MOST_BYTES, "a report"))
        if (found := msgspec.convert(fields, _Header).format) != _FORMAT:
            raise BadInput(f"{file} has report format {found}; this version reads {_FORMAT}")
        run = msgspec.convert(fields, Run)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        why = printable(str(error))
        raise BadInput(f"{file} is not a report from `sglang-guards check --report`: {why}") from error
    if not run.sglang:
        raise BadInput(f"{file} is from a check that reached no server, so it has no result to quote")
    if run.sglang not in (checkout.version, checkout.built_version() or _UNVERSIONED):
        raise BadInput(
            f"{file} is from SGLang {printable(run.sglang)}, but the branch is for {checkout}; "
            "make a report with `sglang-guards check --sglang CHECKOUT`"
        )
    environ = checkout.copy(checkout.package / "srt/environ.py")
    run.command = run.command and secrets.show_stored_command(run.command, environ and environ.parents[2])
    run.notes = list(map(secrets.without_inline, run.notes))
    for finding in (*run.faults, *run.unknowns, *run.warnings):
        finding.message = secrets.without_inline(finding.message)
    return run
