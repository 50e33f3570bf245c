"""Further servers after a fault: one to find the fewest requests that fail, and one to prove a patch."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ..launch.options import Options
from .progress import Progress
from .report.record import Finding, Report
from .traffic import at_random, reproducer
from .traffic.rounds import Round

# Starts a server, fills in the report, and returns the rounds that were sent.
Run = Callable[..., list[Round]]
# These are judged after the last round, so no one round is to blame.
_FOUND_AFTERWARDS = ("values", "nan", "graph")


def after_a_fault(
    options: Options, report: Report, history: list[Round], run: Run, progress: Progress
) -> None:
    if not report.faults:
        return
    fault, rounds = report.faults[0], None
    # The other nodes would not come back for a second server.
    may_restart = options.node is None
    quiet = replace(options, logs=None, is_follow_up=True)

    def rerun(options: Options, rounds: Iterable[Round] | None) -> tuple[Report, list[Round]]:
        again = Report(report.on)
        return again, run(options, again, rounds=rounds)

    if history and fault.kind not in _FOUND_AFTERWARDS:
        rounds = history
        report.reproducer = reproducer.to_field(
            rounds, is_smallest=sum(len(each.prompts) for each in rounds) == 1
        )
        is_large = len(history[-1].prompts) > 1 or fault.scenario == at_random.SCENARIO
        if is_large and may_restart and not (options.replay or options.no_shrink):
            progress.stage("Looking for the fewest requests that fail")
            again, sent = rerun(quiet, reproducer.candidates(history[-1]))
            if sent and _has(again, fault):
                rounds = sent[-1:]
                report.reproducer = reproducer.to_field(rounds, is_smallest=True)
    for named in (each for each in report.faults if each.patch and options.confirm and may_restart):
        progress.stage(f"Trying the patch {named.patch} alone")
        _settle(named, rerun(replace(quiet, only_patch=named.patch), rounds)[0], report)


def _has(report: Report, fault: Finding) -> bool:
    return any((each.kind, each.where) == (fault.kind, fault.where) for each in report.faults)


def _settle(fault: Finding, again: Report, report: Report) -> None:
    if _has(again, fault):
        report.notes.append(f"The patch {fault.patch} is for a fault like this one, but did not mend it.")
        fault.patch, fault.confirmed = None, False
    elif again.verdict == "pass":
        fault.confirmed = True
    else:
        other = (*again.faults, *again.unknowns)[0]
        report.notes.append(
            f"With {fault.patch} alone that fault was not seen again, but the run ended at"
            f" {other.where or other.scenario}: {other.message}"
        )
