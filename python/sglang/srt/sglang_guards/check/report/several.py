"""The verdicts on several servers, or on several releases, side by side."""

from collections.abc import Sequence

from ...common.blocks import Block, Heading, Paragraph, Row, Rows, Table
from . import memory, sections, wording
from .record import Report, worst
from .same_fault import Signature, signature

_LONGEST_ERROR = 160
_TableRow = tuple[str, list[list[str]]]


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
    heading = f"{verdict.upper()} is the worst verdict on {len(reports)} servers"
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
            ("Verdict", [[_verdict(each)] for each in alike]),
            ("Flags", [*map(_changes, alike)]),
            *_faults(alike),
            *_memory(alike),
            ("Needs", [*map(_needs, alike)]),
        ]
        blocks += [Paragraph(alike[0].source or "")] * (len(reports) > len(names)) + [Table(names, rows)]
    return blocks


def _changes(report: Report) -> list[str]:
    refusals = [each.message for each in report.unknowns if each.kind == "refused"]
    return [*report.corrections, *refusals] or ["none to change" if report.command else "not read"]


def _faults(reports: Sequence[Report]) -> list[_TableRow]:
    """A row for each. One that a patch mends is the same fault in every release, however its lines differ."""
    met: dict[str | Signature, list[list[str]]] = {}
    for column, report in enumerate(reports):
        for fault in (*report.faults, *report.known):
            cells = met.setdefault(fault.patch or signature(fault), [["not seen"] for _ in reports])
            cells[column] = [fault.message.partition("\n")[0][:_LONGEST_ERROR], *filter(None, [fault.where])]
    return [("Fault", cells) for cells in met.values()] or [("Faults", [["none seen"] for _ in reports])]


def _memory(reports: Sequence[Report]) -> list[_TableRow]:
    parts = [memory.in_words(each.memory) if each.memory else {} for each in reports]
    rows = [
        (name, [[each.get(name, "-")] for each in parts])
        for name in dict.fromkeys(name for each in parts for name in each)
    ]
    if all(parts):
        return rows
    lacking = (f"not judged: {each.fit_unjudged}" if each.fit_unjudged else "not judged" for each in reports)
    return [
        ("Memory", [["a forecast" if has else why] for has, why in zip(parts, lacking, strict=True)]),
        *rows,
    ]


def _needs(report: Report) -> list[str]:
    if report.needs is None or (report.may_need_more and not report.needs):
        return ["not found out"]
    return [*(report.needs or ["no patch"]), *["and perhaps more"] * report.may_need_more]
