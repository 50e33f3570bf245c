"""Goes on after a fault, as one hides the next: with the patch that mends it, or without its scenario."""

from collections.abc import Collection
from dataclasses import replace

from ..launch.options import Options
from . import follow_up
from .progress import Progress
from .report import wording
from .report.record import Finding, Report
from .report.same_fault import Signature, signature
from .traffic import at_random
from .traffic.driver import REPLAY
from .traffic.rounds import Round

# No server can be checked without these.
_UNAVOIDABLE = ("startup", "warmup", "serving", REPLAY)


def search(
    options: Options,
    report: Report,
    known: Collection[Signature],
    rounds: list[Round] | None,
    run: follow_up.Run,
    progress: Progress,
) -> None:
    """The report has every fault, and otherwise tells of the last server, which got furthest."""
    latest, seen = report, list[Finding]()
    while True:
        history = run(options, latest, rounds=rounds)
        met = [*latest.faults]
        for fault in met:
            _take(fault, seen, options.only_patches or ())
        new = [fault for fault in seen if signature(fault) not in known]
        if new and not options.is_follow_up:
            latest.faults = new
            follow_up.after_a_fault(options, latest, history, run, progress)
        # The log and the reproducer stay those of the first new fault.
        kept = (
            "patches",
            "command",
            "role",
            "source",
            "compared",
            *("logs", "reproducer") * options.is_follow_up,
        )
        vars(report).update(vars(latest) | {name: getattr(report, name) for name in kept})
        report.faults, report.known = new, [fault for fault in seen if signature(fault) in known]
        is_at_end = at_random.SCENARIO in latest.finished and all(f.scenario in latest.finished for f in met)
        if not met or is_at_end or not (after := _around(met, options, latest.patches)):
            break
        options = replace(after, logs=None, is_follow_up=True) if new else after
        progress.stage(f"Going on after {wording.count(len(seen), 'fault')}")
        latest = Report(report.on)
    if met and not is_at_end:
        message = "no patch is known for this fault, and no server gets past it, so it may hide others"
        report.unknowns.append(Finding("hidden", met[0].ranks, met[0].scenario, met[0].where, message))
    if added := sorted((options.only_patches or set()) - {*(report.patches or ())}):
        report.notes.append(f"To get past its faults, the check switched on {wording.listed(added)}.")
    if options.left_out:
        left_out = wording.listed(sorted(options.left_out))
        report.notes.append(f"To get past its faults, the check left out these scenarios: {left_out}.")


def _take(fault: Finding, seen: list[Finding], switched_on: Collection[str]) -> None:
    """One line may fail in two kinds of step, each with a patch of its own."""
    alike = [each for each in seen if signature(each) == signature(fault)]
    if not alike or (fault.patch and fault.patch not in (each.patch for each in alike)):
        seen.append(fault)
    elif not fault.patch and alike[-1].patch in switched_on:
        alike[-1].take_back_the_advice()


def _around(faults: list[Finding], options: Options, carried: list[str] | None) -> Options | None:
    """Each turn adds a patch or a scenario, and there are only so many."""
    switched_on = {*(carried or ()), *(options.only_patches or ())}
    if cures := {each.patch for each in faults if each.patch} - switched_on:
        return replace(options, only_patches=frozenset(switched_on | cures))
    scenarios = {each.scenario for each in faults} - {*_UNAVOIDABLE} - options.left_out
    return replace(options, left_out=options.left_out | scenarios) if scenarios else None
