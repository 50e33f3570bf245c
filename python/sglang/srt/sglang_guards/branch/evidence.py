"""Reads the check reports that a pull request quotes."""

import json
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

    def __post_init__(self) -> None:
        if (self.verdict == "fault") != bool(self.faults) or (self.verdict == "pass" and self.unknowns):
            raise ValueError("the verdict does not follow from the findings")
        if self.logprob_difference is not None and self.tolerance is None:
            raise ValueError("the logprob difference has no tolerance")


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
