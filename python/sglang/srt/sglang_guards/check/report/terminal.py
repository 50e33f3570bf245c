"""A report as text for a terminal."""

import itertools

from .record import Finding, Report

_MOST_FRAMES = 5


def render(report: Report) -> str:
    sections = [
        [f"Note: {note}" for note in report.notes],
        _table(report),
        [line for finding in report.warnings for line in describe("Warning", finding)],
        [line for finding in report.unproven for line in describe("Unproven", finding)],
        *(describe("FAULT", finding) for finding in report.faults),
        *(describe("UNKNOWN", finding) for finding in report.unknowns),
        describe_corrections(report),
        _summary(report),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def name_ranks(ranks: list[int]) -> str:
    runs = [
        [rank for _, rank in run] for _, run in itertools.groupby(enumerate(ranks), lambda p: p[1] - p[0])
    ]
    spans = (f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(spans)}" if ranks else "the server"


def _table(report: Report) -> list[str]:
    scenarios = list(dict.fromkeys(name for cells in report.ranks.values() for name in cells))
    marks = {
        (rank, finding.scenario): mark
        for mark, findings in (("UNKNOWN", report.unknowns), ("FAULT", report.faults))
        for finding in findings
        for rank in finding.ranks
    }
    rows = [["rank", *scenarios]]
    for rank, cells in report.ranks.items():
        rows.append([str(rank), *(marks.get((rank, name)) or _cell(cells.get(name)) for name in scenarios)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] if scenarios else []


def _cell(shapes: list[str] | None) -> str:
    if shapes is None:
        return "-"
    idle = [shape for shape in shapes if "idle" in shape or "empty" in shape]
    return "+".join(["busy"] * (len(idle) < len(shapes)) + idle) or "ok"


def describe(label: str, finding: Finding) -> list[str]:
    lines = [
        f"{label} ({finding.kind}) on {name_ranks(finding.ranks)} in {finding.scenario}: {finding.message}"
    ]
    places = finding.stack[:_MOST_FRAMES] or [finding.where] * bool(finding.where)
    lines += [f"    {'from' if depth else 'at'} {place}" for depth, place in enumerate(places)]
    if finding.patch:
        lines.append(f"    The patch {finding.patch} mends this.")
    elif finding.fixed_in:
        lines.append(f"    There is no patch for this. SGLang {finding.fixed_in} mends it.")
    return lines


def describe_corrections(report: Report) -> list[str]:
    if not report.corrections:
        return []
    return [
        "Your command would not start as typed:",
        *(f"    {correction}" for correction in report.corrections),
        "The verdict is for this one:",
        f"    {report.corrected_command}",
    ]


def _summary(report: Report) -> list[str]:
    where = {"sim": f"simulated {report.gpu}", "gpu": f"real {report.gpu}"}.get(report.on, "a live server")
    count = len(report.patches or ())
    patches = f"{count} patch{'es' * (count != 1)}" if count else "no patches"
    facts = [
        f"SGLang {report.sglang} with {patches}" if report.patches is not None else f"SGLang {report.sglang}"
    ]
    facts += [report.model, report.layout, f"{sum(report.requests.values())} requests answered"]
    lines = [f"{report.verdict.upper()} on {where}: {', '.join(filter(None, facts))}, {report.seconds:.0f} s"]
    if report.corrections:
        lines[0] += "; your command would not start as typed, so use the one above"
    if report.logprob_difference is not None:
        difference = f"{report.logprob_difference:.3f} (tolerance {report.tolerance:g})"
        lines.insert(
            0, f"Largest logprob difference between ranks, and between idle and busy peers: {difference}"
        )
    if report.graphs:
        lines.insert(0, f"CUDA graphs: {', '.join(map(' '.join, report.graphs.items()))}")
    if report.on == "url" and report.patches:
        lines.insert(0, f"The server carries {', '.join(report.patches)}.")
    return [f"Server log: {report.logs}", *lines] if report.logs else lines
