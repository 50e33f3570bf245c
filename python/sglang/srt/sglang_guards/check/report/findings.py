"""One finding in words: which ranks, doing what, at which line of SGLang, and what to do about it."""

from ...common import versions
from ...common.blocks import Block, Code, Command, Heading, Paragraph, Row, Rows
from . import wording
from .record import Finding, Report

_CALLERS = 3
_MESSAGE_LINES, _MESSAGE_CHARACTERS = 8, 1000
# These follow the ranks.
_FAULTS = {
    "exception": "raised an exception",
    "zero-grid": "launched a kernel on an empty grid",
    "collective": "disagreed on a collective",
    "sampling": "could draw different tokens",
    "graph": "replayed a CUDA graph that holds the wrong kernel",
    "values": "gave other outputs for the same prompt",
    "reference": "gave other outputs than the reference",
    "nan": "gave a logprob that is not finite",
    "exit": "went down",
    "hang": "hung",
    "transfer": "had a KV transfer go wrong",
    "memory": "ran out of memory",
    "pad-rows": "let pad rows reach real ones",
    "sum": "worked with a sum that is missing, doubled or mixed",
    "tokens": "gave a request the wrong token, position or cache slot",
}
# What went wrong, and the next step.
_UNKNOWNS = {
    "gap": ("the simulation cannot run this", "That is no fault of SGLang's. Check it with --on gpu."),
    "timeout": ("the server stopped making progress", "If it is only slow, raise --timeout."),
    "request": ("a request failed", "The server's log may say why."),
    "exit": ("the server ended without an exception", "The server's log may say why."),
    "peer": ("a peer was lost", None),
    "layout": ("the server runs another layout", None),
    "not-reached": ("the requests did not have the intended effect", None),
    "values": ("outputs could not be compared", None),
    "reference": ("the reference could not be compared with", "--reference none does without it."),
    "fit": ("its memory could not be forecast", "--skip-fit leaves that unjudged."),
    "not-run": ("a feature of the command did not run", None),
    "hidden": ("a fault keeps the rest from being checked", None),
    "hook": ("this SGLang has changed where the check hooks into it", None),
    "refused": ("its command is refused", None),
    "setup": ("the check did not get to its end", None),
}


def what_failed(finding: Finding) -> str:
    return f"{wording.name_ranks_briefly(finding.ranks)} {_FAULTS.get(finding.kind, 'failed')}"


def why_unknown(finding: Finding) -> str:
    return _UNKNOWNS.get(finding.kind, ("the check could not tell", None))[0]


def fault(finding: Finding, report: Report) -> list[Block]:
    title = Heading(_title("Fault", finding), "bad")
    advice, command = _remedy(finding, report)
    blocks: list[Block] = [title, Rows([*_facts(finding, "Error"), Row("Next", [advice], "good")])]
    return [*blocks, Command(command)] if command else blocks


def unknown(finding: Finding, report: Report) -> list[Block]:
    advice = _UNKNOWNS.get(finding.kind, ("", None))[1]
    return [
        Heading(_title("Unknown", finding), "warning"),
        Rows([*_facts(finding, "Reason"), *([Row("Next", [advice])] if advice else [])]),
    ]


def caution(label: str, finding: Finding) -> Row:
    """Something that leaves the verdict as it is."""
    who = f"{wording.name_ranks_briefly(finding.ranks)} in {finding.scenario}"
    lines = _message(finding)
    place = [Code(finding.where)] if finding.where else []
    return Row(
        label,
        [f"{wording.capital(who)}: {lines[0]}", *lines[1:], *place, *filter(None, [finding.advice])],
        "warning",
    )


def in_full(finding: Finding) -> list[Block]:
    """What the summary leaves out of it, if anything."""
    lines = finding.message.splitlines()
    is_cut = _message(finding) != (lines or [""])
    if not is_cut and len(finding.stack) <= 1 + _CALLERS:
        return []
    return [
        Heading(f"In full: {finding.kind} on {wording.name_ranks(finding.ranks)}"),
        *(map(Paragraph, lines) if is_cut else ()),
        *([Rows([Row("Stack", [*map(Code, finding.stack)])])] if finding.stack else ()),
    ]


def _title(label: str, finding: Finding) -> str:
    return f"{label} ({finding.kind}) on {wording.name_ranks_briefly(finding.ranks)}"


def _facts(finding: Finding, label: str) -> list[Row]:
    doing = wording.ranks_alike({rank: [wording.step(shapes)] for rank, shapes in finding.steps.items()})
    place, *callers = finding.stack or [finding.where]
    rows = [
        Row("Step", [f"{wording.name_ranks_briefly(ranks)}: {words}" for ranks, (words,) in doing]),
        Row("Scenario", [wording.scenario(finding.scenario)]),
        Row(label, [*_message(finding)]),
        Row("At", [Code(text) for text in (place, finding.source and f"  {finding.source}") if text]),
        Row("From", [*map(Code, callers[:_CALLERS])]),
    ]
    return [row for row in rows if row.lines]


def _message(finding: Finding) -> list[str]:
    lines = finding.message[:_MESSAGE_CHARACTERS].splitlines()[:_MESSAGE_LINES]
    return (lines if lines == finding.message.splitlines() else [*lines, "..."]) or [""]


def _remedy(finding: Finding, report: Report) -> tuple[str, str | None]:
    """The next step, and the command that goes with it."""
    if finding.advice:
        return finding.advice, None
    if finding.patch:
        how = "Install sglang-guards beside SGLang, and your server carries it."
        how += f" SGLang {finding.fixed_in} has a fix of its own." * bool(finding.fixed_in)
        proof = "A second run with it alone confirmed that. " * bool(finding.confirmed)
        return (
            f"The patch {finding.patch} mends this, and was switched off for this check. {proof}{how}",
            None,
        )
    if finding.fixed_in:
        return f"There is no patch for this. SGLang {finding.fixed_in} mends it.", None
    if report.on == "url":
        return "To find the rank and the line, check this server's own command in simulation.", None
    if versions.is_before_newest(report.sglang) and not finding.also_in:
        advice = f"No patch is known to mend this. If SGLang {versions.NEWEST} has it too, report it"
    else:
        advice = "No patch or release is known to mend this. Report it to SGLang"
    return (f"{advice}, with this command:", report.command) if report.command else (f"{advice}.", None)
