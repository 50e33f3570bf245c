"""Reads the check reports that a pull request quotes."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from ..check.report.record import EXIT_STATUS, FORMAT
from ..common.errors import BadInput
from .checkout import Checkout

_UNVERSIONED = "(unversioned)"


class Run(NamedTuple):
    verdict: str
    on: str
    gpu: str
    sglang: str
    setup: str
    """The model and its layout."""
    patches: list[str] | None
    """Those that the plugin applied, or None if the check could not see that."""
    requests: int
    logprobs: tuple[float, float] | None
    """How far apart one prompt's were, and how far they may be. A simulation has none."""
    findings: list[str]
    notes: list[str]


def read(file: Path, checkout: Checkout) -> Run:
    try:
        fields = json.loads(file.read_bytes())
        if fields["format"] != FORMAT:
            raise BadInput(f"{file} has report format {fields['format']!r}; this version reads {FORMAT}")
        run = _run(fields)
    except OSError as error:
        raise BadInput(f"cannot read the report {file}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadInput(f"{file} is not a report from `sglang-guards check --report`") from error
    if not run.sglang:
        raise BadInput(f"{file} is from a check that reached no server, so it has no result to quote")
    if run.sglang not in (checkout.version, checkout.built_version() or _UNVERSIONED):
        raise BadInput(
            f"{file} is from SGLang {run.sglang}, but the branch is for {checkout}; "
            "make a report with `sglang-guards check --sglang CHECKOUT`"
        )
    return run


def _run(fields: Any) -> Run:
    if fields["verdict"] not in EXIT_STATUS or (fields["verdict"] == "fault") != bool(fields["faults"]):
        raise ValueError("the verdict does not follow from the faults")
    patches, difference = fields.get("patches"), fields.get("logprob_difference")
    # A path on the user's machine means nothing in a pull request.
    model = Path(fields.get("model", ""))
    return Run(
        verdict=fields["verdict"],
        on=fields["on"].strip(),
        gpu=fields.get("gpu", "").strip(),
        sglang=fields.get("sglang", "").strip(),
        setup=", ".join(
            filter(None, (model.name if model.is_absolute() else fields.get("model"), fields.get("layout")))
        ),
        patches=None if patches is None else [name.strip() for name in patches],
        requests=sum(fields.get("requests", {}).values()),
        logprobs=None if difference is None else (float(difference), float(fields["tolerance"])),
        findings=[
            _finding(label, finding)
            for label, key in (("Fault", "faults"), ("Unknown", "unknowns"), ("Warning", "warnings"))
            for finding in fields.get(key, ())
        ],
        notes=[" ".join(note.split()) for note in fields.get("notes", ())],
    )


def _finding(label: str, finding: Any) -> str:
    ranks = ", ".join(map(str, finding["ranks"]))
    who = f" on rank{'s' * (len(finding['ranks']) > 1)} {ranks}" if ranks else ""
    where = f" at `{finding['where']}`" if finding["where"] else ""
    return f"{label}{who} in {finding['scenario']}{where}: {' '.join(finding['message'].split())}"
