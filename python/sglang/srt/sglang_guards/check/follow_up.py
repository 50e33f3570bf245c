"""Further servers after a fault: for the fewest requests that fail, a patch, and the newest release."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ..common import releases, versions
from ..common.errors import CommandError
from ..launch.options import Options
from .progress import Progress
from .report.record import Finding, Report, Reproducer
from .report.same_fault import signature
from .traffic import at_random, reproducer
from .traffic.rounds import Round

# Starts a server, fills in the report, and returns the rounds that were sent.
Run = Callable[..., list[Round]]
# These are judged after the last round, so no one round is to blame.
_FOUND_AFTERWARDS = ("values", "nan", "graph", "reference")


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
        report.reproducer = Reproducer(smallest=sum(len(each.prompts) for each in rounds) == 1, rounds=rounds)
        is_large = len(history[-1].prompts) > 1 or fault.scenario == at_random.SCENARIO
        if is_large and may_restart and not (options.replay or options.no_shrink):
            progress.stage("Looking for the fewest requests that fail")
            again, sent = rerun(quiet, reproducer.candidates(history[-1]))
            if sent and _has(again, fault):
                rounds = sent[-1:]
                report.reproducer = Reproducer(smallest=True, rounds=rounds)
    for named in (each for each in report.faults if each.patch and options.confirm and may_restart):
        progress.stage(f"Trying the patch {named.patch} alone")
        _settle(named, rerun(replace(quiet, only_patches=frozenset({named.patch or ""})), rounds)[0], report)
    is_open = not (fault.patch or fault.fixed_in or options.no_shrink)
    if is_open and may_restart and options.on == "sim" and _is_an_older_release(options, report):
        progress.stage(f"Trying SGLang {versions.NEWEST}")
        try:
            again = rerun(replace(quiet, sglang=versions.NEWEST, exact=False), rounds)[0]
        except CommandError as error:
            report.notes.append(f"SGLang {versions.NEWEST} could not be tried: {error}")
            return
        if again.verdict == "pass":
            fault.fixed_in = versions.NEWEST
        elif any(signature(each) == signature(fault) for each in again.faults):
            fault.also_in = versions.NEWEST


def _is_an_older_release(options: Options, report: Report) -> bool:
    """A checkout's fault may be its own, which no release mends."""
    is_release = not options.sglang or releases.number(options.sglang) is not None
    return is_release and not options.regress and versions.is_before_newest(report.sglang)


def _has(report: Report, fault: Finding) -> bool:
    return any((each.kind, each.where) == (fault.kind, fault.where) for each in report.faults)


def _settle(fault: Finding, again: Report, report: Report) -> None:
    if _has(again, fault):
        report.notes.append(f"The patch {fault.patch} is for a fault like this one, but did not mend it.")
        fault.take_back_the_advice()
    elif again.verdict == "pass":
        fault.confirmed = True
    else:
        other = (*again.faults, *again.unknowns)[0]
        report.notes.append(
            f"With {fault.patch} alone that fault was not seen again, but the run ended at"
            f" {other.where or other.scenario}: {other.message}"
        )
