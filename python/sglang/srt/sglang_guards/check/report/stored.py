"""Reads a JSON report back, whole. Fields that a later version has added are passed over."""

import json
from pathlib import Path
from typing import Any

import msgspec

from ...common import inputs
from ...common.errors import BadInput
from ...common.text import printable
from .record import FORMAT, Report

_MOST_BYTES = 64 << 20


class _Envelope(msgspec.Struct):
    """What `to_json` puts around a report's own fields."""

    format: int
    verdict: Any = None
    servers: list[Any] = []


def read(file: Path) -> list[Report]:
    """The report at the top, and then each of its `servers`."""
    try:
        # Unlike msgspec's parser, this one takes what an editor or PowerShell saves: a BOM, or UTF-16.
        top = json.loads(inputs.read(file, _MOST_BYTES, "a report"))
        return [_report(each, file) for each in (top, *msgspec.convert(top, _Envelope).servers)]
    except (ValueError, RecursionError) as error:
        why = printable(str(error))
        raise BadInput(f"{file} is not a report from `sglang-guards check --report`: {why}") from error


def _report(fields: Any, file: Path) -> Report:
    envelope = msgspec.convert(fields, _Envelope)
    if envelope.format != FORMAT:
        raise BadInput(f"{file} has report format {envelope.format}; this version reads {FORMAT}")
    # JSON holds a rank's number as text where it is a key.
    report = msgspec.convert(fields, Report, str_keys=True)
    if envelope.verdict != report.verdict:
        raise ValueError("the verdict does not follow from the findings")
    if report.logprob_difference is not None and report.tolerance is None:
        raise ValueError("the logprob difference has no tolerance")
    return report
