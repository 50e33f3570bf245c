"""Compares a server's outputs with those of a plain one, which shows what all its ranks get wrong alike."""

import contextlib
from pathlib import Path

from ..launch import plain_layout
from ..launch.options import Options
from ..launch.server.layout import Layout
from .analysis import likeness, values
from .progress import Progress
from .report.record import Finding, Reference, Report
from .running import Started
from .session import Session


def record(report: Report, judged: values.Judgement, layout: Layout, url: str = "") -> None:
    """`layout` and `url` are the reference's."""
    report.faults += judged.faults
    report.unknowns += judged.unknowns
    report.reference = Reference(url, str(layout), judged.largest_difference, judged.noise, judged.tolerance)


def failed(report: Report, why: str) -> None:
    report.unknowns.append(Finding("reference", [], likeness.REFERENCE, "", why))


def start_and_compare(checked: Session, options: Options, progress: Progress, folder: Path) -> None:
    """Once the checked server has left the cards."""
    report = checked.report
    if (ranks := plain_layout.ranks_for(checked.plan)) is None:
        report.notes.append("There was no reference, as this machine's cards do not hold the whole model.")
        return
    plan = plain_layout.plan(checked.plan, ranks, folder)
    progress.stage(f"Starting the reference: {plan.layout}")
    theirs = Report(report.on)
    with contextlib.ExitStack() as servers:
        plain = Session(Started.until_closed(plan, servers), theirs, options, progress)
        plain.attempt(plain.driver.sample)
    if trouble := [*theirs.faults, *theirs.unknowns]:
        place = f" at {trouble[0].where}" if trouble[0].where else ""
        return failed(report, f"the same model at {plan.layout} failed{place}: {trouble[0].message}")
    plains = plain.timeline.weights
    if unlike := sorted(
        name
        for ours in (each.timeline.weights for each in (checked, checked.peer) if each)
        for name in ours | plains
        if not ours.get(name) or ours[name] != plains.get(name)
    ):
        report.notes.append(
            f"There was no reference, as the random {unlike[0]} would differ at {plan.layout}."
            " Put the model's weights in its folder."
        )
        return None
    judged = likeness.judge(
        checked.driver.outputs, plain.driver.outputs, checked.plan.layout, options.tolerance
    )
    return record(report, judged, plan.layout)
