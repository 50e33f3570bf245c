"""Reads the check reports that a pull request quotes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from ..common.errors import BadInput
from ..common.text import printable
from .checkout import Checkout

_FORMAT = 1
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


class Request(msgspec.Struct):
    tokens: list[int]
    dp_rank: int | None
    new_tokens: int


class Round(msgspec.Struct):
    prompts: list[Request]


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


def bearing_on(patch: str, runs: Sequence[Run]) -> list[Run]:
    """Those that show the fault which this patch mends, and those of the same server that carried it."""

    def server(run: Run) -> tuple[str, ...]:
        return run.on, run.gpu, run.model, run.layout

    before = [run for run in runs if any(fault.patch == patch for fault in run.faults)]
    after = [run for run in runs if patch in (run.patches or ()) and server(run) in map(server, before)]
    return before + [run for run in after if run not in before]


def read(file: Path, checkout: Checkout) -> Run:
    try:
        # Unlike msgspec's parser, this one takes what an editor or PowerShell saves: a BOM, or UTF-16.
        fields = json.loads(file.read_bytes())
        if (found := msgspec.convert(fields, _Header).format) != _FORMAT:
            raise BadInput(f"{file} has report format {found}; this version reads {_FORMAT}")
        run = msgspec.convert(fields, Run)
    except OSError as error:
        raise BadInput(f"cannot read the report {file}: {error.strerror}") from error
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
    return run
