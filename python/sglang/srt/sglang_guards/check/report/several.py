"""The verdicts on several servers, or on several releases, side by side."""

from collections.abc import Sequence

from ...common.blocks import Block, Heading, Paragraph, Row, Rows
from . import sections, wording
from .record import Finding, Report, worst
from .same_fault import Signature, signature


def title(report: Report, number: int, count: int) -> str:
    role = "" if report.role == "both" else f" ({report.role})"
    if report.compared:
        return f"Check {number} of {count}, on SGLang {report.compared}{role}: {report.source}"
    return f"Server {number} of {count}{role}: {report.source}"


def summary(reports: Sequence[Report]) -> list[Block]:
    verdict = worst(reports).verdict
    if reports[0].compared:
        return _comparison(reports)
    rows = [
        Row(
            _verdict(report),
            [title(report, number, len(reports))],
            sections.TONES[report.verdict],
        )
        for number, report in enumerate(reports, 1)
    ]
    heading = f"{verdict.upper()} is the worst verdict on {len(reports)} servers, each checked alone"
    return [Heading(heading, sections.TONES[verdict]), Rows(rows)]


def _verdict(report: Report) -> str:
    return "REFUSED" if report.is_refused else report.verdict.upper()


def _comparison(reports: Sequence[Report]) -> list[Block]:
    """Each server's reports follow each other."""
    names, verdict = [*dict.fromkeys(each.compared or "" for each in reports)], worst(reports).verdict
    heading = f"{verdict.upper()} is the worst verdict on SGLang {wording.listed(names)}"
    blocks: list[Block] = [Heading(heading, sections.TONES[verdict])]
    for first in range(0, len(reports), len(names)):
        alike = reports[first : first + len(names)]
        rows = [
            Row("Verdict", [f"{each.compared}: {_verdict(each)}" for each in alike]),
            Row("Flags", [f"{each.compared}: {change}" for each in alike for change in _changes(each)]),
            Row("Faults", [*_faults(alike)] or ["none found"]),
            Row("Needs", [f"{each.compared}: {_needs(each)}" for each in alike]),
        ]
        blocks += [Paragraph(alike[0].source or "")] * (len(reports) > len(names)) + [Rows(rows)]
    return blocks


def _changes(report: Report) -> list[str]:
    refusals = [each.message for each in report.unknowns if each.kind == "refused"]
    return [*report.corrections, *refusals] or ["none to change" if report.command else "not read"]


def _faults(reports: Sequence[Report]) -> list[str]:
    met: dict[Signature, tuple[Finding, list[str]]] = {}
    for report in reports:
        for fault in (*report.faults, *report.known):
            met.setdefault(signature(fault), (fault, []))[1].append(report.compared or "")
    return [
        f"{wording.listed(releases)}: {fault.message.partition(chr(10))[0][:160]}"
        + f" ({fault.where})" * bool(fault.where)
        for fault, releases in met.values()
    ]


def _needs(report: Report) -> str:
    return "not found out" if report.needs is None else ", ".join(report.needs) or "no patch"
