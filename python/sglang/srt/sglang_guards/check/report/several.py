"""The verdicts on several servers, side by side."""

from collections.abc import Sequence

from ...common.blocks import Block, Heading, Row, Rows
from . import sections
from .record import Report, worst


def title(report: Report, number: int, count: int) -> str:
    role = "" if report.role == "both" else f" ({report.role})"
    return f"Server {number} of {count}{role}: {report.source}"


def summary(reports: Sequence[Report]) -> list[Block]:
    verdict = worst(reports).verdict
    rows = [
        Row(
            "REFUSED" if report.is_refused else report.verdict.upper(),
            [title(report, number, len(reports))],
            sections.TONES[report.verdict],
        )
        for number, report in enumerate(reports, 1)
    ]
    heading = f"{verdict.upper()} is the worst verdict on {len(reports)} servers, each checked alone"
    return [Heading(heading, sections.TONES[verdict]), Rows(rows)]
