"""What a report says, in order. Each section is a function from the report to blocks, or to none."""

from collections import Counter
from collections.abc import Callable

from ...common.blocks import Block, Code, Command, Heading, Item, Paragraph, Row, Rows, Tone
from . import findings, memory, wording
from .record import LayerSums, Report

TONES: dict[str, Tone] = {"pass": "good", "fault": "bad", "unknown": "warning"}
_MOST_FINDINGS, _MOST_REQUESTS = 4, 6
_STATUSES = {
    "reached": "reached",
    "ruled-out": "that SGLang does not enter",
    "missed": "not reached",
    "not-shown": "not shown",
}


def verdict(report: Report) -> list[Block]:
    if report.faults:
        gist = findings.what_failed(report.faults[0])
    elif report.unknowns:
        gist = findings.why_unknown(report.unknowns[0])
    else:
        lost, total = _sums(report)
        gist = f"no new fault found, beside {len(report.known)} known" if report.known else "no fault found"
        gist += f", but {lost} of {total} sums were not followed" if lost else ""
        gist += f"; not run: {', '.join(report.not_run)}" if report.not_run else ""
        gist += ", but there was no reference" * (report.on == "gpu" and not report.reference)
    patches = ""
    if report.patches is not None:
        patches = (
            f" with {wording.count(len(report.patches), 'patch', 'es') if report.patches else 'no patches'}"
        )
    facts = (report.sglang and f"SGLang {report.sglang}{patches}", report.model, report.layout)
    gist += "; your command would not start as typed" if report.corrections else ""
    return [
        Heading(f"{report.verdict.upper()} on {wording.hardware(report)}: {gist}", TONES[report.verdict]),
        Paragraph(", ".join(filter(None, (*facts, f"{report.seconds:.0f} s")))),
    ]


def _sums(report: Report) -> tuple[int, int]:
    """How many were not followed, and how many there are."""
    lost = sum(len(layer.not_followed) for layer in report.sums)
    return lost, lost + sum(len(layer.proved) for layer in report.sums)


def faults(report: Report) -> list[Block]:
    return [block for each in report.faults[:_MOST_FINDINGS] for block in findings.fault(each, report)]


def unknowns(report: Report) -> list[Block]:
    return [block for each in report.unknowns[:_MOST_FINDINGS] for block in findings.unknown(each, report)]


def corrections(report: Report) -> list[Block]:
    if not report.corrections:
        return []
    return [
        Heading("Your command would not start as typed", "warning"),
        *map(Item, report.corrections),
        Paragraph("The verdict is for this one:"),
        Command(report.corrected_command or ""),
    ]


def covered(report: Report) -> list[Block]:
    did = {
        rank: wording.steps({shape for shapes in cells.values() for shape in shapes}) or [_nothing(report)]
        for rank, cells in report.ranks.items()
    }
    finished = "; ".join(wording.SCENARIOS.get(name, name) for name in report.finished)
    rows = [Row("Traffic", [finished])] if finished else []
    rows += [Row("Peer", [report.peer])] if report.peer else []
    rows += _rank_rows(did)
    rows += _coverage_rows(report)
    if report.cut:
        rows.append(
            Row("Model", [f"{wording.listed(report.cut)}, with one layer of each kind (see --all-layers)"])
        )
    if report.substitutes:
        rows.append(
            Row("Libraries", [f"{wording.listed(report.substitutes)}, which the package index lacks"])
        )
    if report.graphs:
        rows.append(Row("Graphs", [", ".join(map(" ".join, report.graphs.items()))]))
    if report.logprob_difference is not None:
        noise = "" if report.noise is None else f", noise {report.noise:.3f}"
        apart = f"{report.logprob_difference:.3f} (tolerance {report.tolerance:g}{noise})"
        rows.append(Row("Values", [f"logprobs differ between ranks and loads by at most {apart}"]))
    if (other := report.reference) and other.logprob_difference is not None:
        apart = f"{other.logprob_difference:.3f} (tolerance {other.tolerance:g})"
        plain = ", ".join(filter(None, (other.url or "the same model", other.layout)))
        rows.append(Row("Reference", [f"{plain}: logprobs differ on average by {apart}"]))
    elif report.on != "sim" and report.verdict == "pass":
        rows.append(Row("Reference", ["none, so a wrong token that every rank agrees on goes unseen"]))
    if report.on == "url" and report.patches:
        rows.append(Row("Patches", [f"The server carries {', '.join(report.patches)}."]))
    if report.on == "sim" and report.verdict == "pass":
        rows.append(Row("Not shown", ["values, or what happens inside a compiled kernel"]))
    if report.fit_unjudged:
        rows.append(Row("Fit", [f"not judged: {report.fit_unjudged}"]))
    answered = wording.count(sum(report.requests.values()), "request")
    title = f"Covered: {answered} answered, {wording.count(len(report.finished), 'scenario')} finished"
    return [Heading(title), Rows(rows)] if rows else []


def _coverage_rows(report: Report) -> list[Row]:
    counts = Counter(state.status for state in report.coverage)
    rows = []
    if counts["not-shown"] and report.on == "url":
        unseen = f"that a rank entered any of its {len(report.coverage)} states, or ran without graphs"
        rows.append(Row("Not shown", [f"{unseen}: a live server has no trace and takes no orders"]))
    elif counts:
        told = (f"{counts[status]} {words}" for status, words in _STATUSES.items() if counts[status])
        rows.append(Row("States", [", ".join(told)]))
    if report.features:
        rows.append(Row("Features", [", ".join(report.features)]))
    if report.sums and report.verdict == "pass":
        unproved, total = _sums(report)
        rows.append(
            Row("Sums", [f"{total - unproved} of {total} proved to hold each term once, for their own token"])
        )
    if report.pad_rows_followed:
        lost = wording.count(len(report.pad_rows_lost_in), "kernel")
        followed = f"followed, but lost sight of in {lost}" if report.pad_rows_lost_in else "followed"
        rows.append(
            Row("Pad rows", [followed if report.on == "sim" else "filled with NaN and with huge values"])
        )
    if unchecked := report.addresses_unchecked_in:
        rows.append(
            Row("Addresses", [f"not all checked in {wording.count(len(unchecked), 'Triton kernel')}"])
        )
    return rows + ([] if report.seed is None else [Row("Seed", [str(report.seed)])])


def reproducer(report: Report) -> list[Block]:
    if not report.reproducer:
        return []
    rounds = report.reproducer.rounds
    total = wording.count(sum(len(each.prompts) for each in rounds), "request")
    title = (
        f"The fewest requests that fail: {total}"
        if report.reproducer.smallest
        else f"It failed after {total}"
    )
    return [
        Heading(title),
        *(
            Item(wording.request(prompt, rounds[-1].override))
            for prompt in rounds[-1].prompts[:_MOST_REQUESTS]
        ),
        Paragraph("--report FILE keeps them, and --replay FILE sends them again, with --on gpu too."),
    ]


def each_state(report: Report) -> list[Block]:
    blocks: list[Block] = []
    for status, words in _STATUSES.items():
        if names := [state.name for state in report.coverage if state.status == status]:
            blocks += [Heading(f"States {words}"), *map(Item, names)]
    if report.sums:
        blocks += [Heading("Sums proved, by layer"), *map(_layer_sums, report.sums)]
    if report.pad_rows_lost_in:
        blocks += [Heading("Pad rows were lost sight of in"), Paragraph(", ".join(report.pad_rows_lost_in))]
    if unchecked := report.addresses_unchecked_in:
        blocks += [Heading("Not all addresses were checked in"), Paragraph(", ".join(unchecked))]
    return blocks


def _layer_sums(sums: LayerSums) -> Item:
    lost = f"; not followed: {', '.join(sums.not_followed)}" if sums.not_followed else ""
    return Item(f"{sums.layer}: {len(sums.proved)} of {len(sums.proved) + len(sums.not_followed)}{lost}")


def cautions(report: Report) -> list[Block]:
    rows = [findings.caution("Known", each) for each in report.known]
    rows += [findings.caution("Warning", each) for each in report.warnings]
    rows += [findings.caution("Unproven", each) for each in report.unproven]
    rows += [Row("Note", [note]) for note in report.notes if note not in report.routine_notes]
    return [Heading("Bear in mind"), Rows(rows)] if rows else []


def further_findings(report: Report) -> list[Block]:
    blocks = [block for each in report.faults[_MOST_FINDINGS:] for block in findings.fault(each, report)]
    blocks += [block for each in report.unknowns[_MOST_FINDINGS:] for block in findings.unknown(each, report)]
    return blocks + [block for each in report.findings for block in findings.in_full(each)]


def by_scenario(report: Report) -> list[Block]:
    blocks: list[Block] = []
    for name in dict.fromkeys(name for cells in report.ranks.values() for name in cells):
        did = {rank: wording.steps({*cells.get(name, ())}) for rank, cells in report.ranks.items()}
        if rows := _rank_rows({rank: lines for rank, lines in did.items() if lines}):
            answered = (
                f": {wording.count(report.requests[name], 'request')} answered"
                if name in report.requests
                else ""
            )
            blocks += [Heading(wording.capital(wording.scenario(name)) + answered), Rows(rows)]
    return blocks


def patches(report: Report) -> list[Block]:
    is_told = report.on == "url" or not report.patches
    return [] if is_told else [Heading("Patches applied"), Paragraph(", ".join(report.patches or ()))]


def routine_notes(report: Report) -> list[Block]:
    notes = [*map(Item, report.routine_notes)]
    return [Heading("How the check ran the server"), *notes] if notes else []


def command(report: Report) -> list[Block]:
    return [Heading("To repeat this check"), Command(report.command)] if report.command else []


def _rank_rows(did: dict[int, list[str]]) -> list[Row]:
    return [
        Row(wording.capital(wording.name_ranks_briefly(ranks)), [*lines])
        for ranks, lines in wording.ranks_alike(did)
    ]


def _nothing(report: Report) -> str:
    return "served no request" if report.on == "url" else "ran no forward pass"


_Section = Callable[[Report], list[Block]]
SUMMARY: tuple[_Section, ...] = (
    verdict,
    faults,
    reproducer,
    unknowns,
    corrections,
    memory.section,
    covered,
    cautions,
)
DETAIL: tuple[_Section, ...] = (further_findings, by_scenario, each_state, patches, routine_notes, command)


def page(report: Report, verbose: bool) -> list[Block]:
    blocks = [block for section in (*SUMMARY, *DETAIL * verbose) for block in section(report)]
    rows = [Row("Server log", [Code(report.logs)])] if report.logs else []
    if not verbose:
        more = sum(len(found[_MOST_FINDINGS:]) for found in (report.faults, report.unknowns))
        also = f"{wording.count(more, 'more finding')}, " if more else ""
        rows.append(
            Row("--verbose", [f"{also}whole stacks, each scenario, and how the check ran the server"])
        )
        if any(not (fault.patch or fault.fixed_in or fault.advice) for fault in report.faults):
            rows.append(Row("--markdown FILE", ["this report, to paste into an issue"]))
    return [*blocks, Heading("More"), Rows(rows)] if rows else blocks
