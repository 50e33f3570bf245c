"""Reads the check reports that a pull request quotes."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from ..check.report import stored
from ..check.report.record import Finding, Report
from ..common import settings
from ..common.errors import BadInput
from ..common.text import markdown_text, printable
from ..deployment import secrets
from .checkout import Checkout

_UNVERSIONED = "(unversioned)"


class Run(Report):
    """A report, as a pull request speaks of it."""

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
    run = Run(**vars(stored.read(file)[0]))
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
