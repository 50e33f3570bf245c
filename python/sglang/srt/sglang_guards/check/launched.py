"""The check on a server that it starts itself."""

import io
import os
import shlex
import tarfile
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..common import scratch, settings, versions
from ..common.text import without_secrets
from ..deployment import secrets
from ..launch import planner
from ..launch.options import Options
from ..launch.server.corrections import Corrected
from ..launch.server.plan import Plan
from . import all_faults, follow_up, reference
from .fit import Fit
from .progress import Progress
from .report import files, same_fault
from .report.earlier import LOG_FILES
from .report.record import Report
from .running import WORK, Launcher, Running
from .session import ExpertsRefused, Session
from .traffic import reproducer
from .traffic.rounds import Round


def check(options: Options, report: Report, progress: Progress, hidden: set[str], launcher: Launcher) -> None:
    """Adds the server's secrets to `hidden`."""
    scratch.clear_abandoned(WORK)
    if options.server:
        hidden |= secrets.of_server(options.server, planner.sglang_for(options, options.server))
    if options.peer:
        hidden |= secrets.of_server(options.peer, planner.sglang_for(options, options.peer))
    try:
        _check(options, report, progress, hidden, launcher)
    except ExpertsRefused as refused:
        # The user chose no expert layout, and asked about idle ranks: tell them both answers.
        option = ["--ep-size", str(refused.ranks)]
        added = " ".join(option)
        change = f"{added} is added, as SGLang refuses its own default expert layout"
        corrected = Corrected([*refused.corrected.changes, change], f"{refused.corrected.command} {added}")
        if options.exact:
            raise corrected.refusal() from None
        progress.stage(f"SGLang refuses its own default expert layout; trying {added}")
        try:
            _check(replace(options, added_args=tuple(option)), report, progress, hidden, launcher)
        finally:
            report.corrections, report.corrected_command = corrected.changes, corrected.command
        refused.finding.message = (
            f"your command does not start as given, so the check added {added}, and so must you."
            f" SGLang says: {refused.finding.message}"
        )
        report.warnings.insert(0, refused.finding)


def _check(
    options: Options, report: Report, progress: Progress, hidden: set[str], launcher: Launcher
) -> None:
    rounds = reproducer.read(options.replay) if options.replay else None
    known = same_fault.read(options.known) if options.known else ()
    with Fit(options, progress, WORK) as fit:
        run = partial(_run, progress=progress, hidden=hidden, fit=fit, launcher=launcher)
        if options.goes_on:
            all_faults.search(options, report, known, rounds, run, progress)
        else:
            follow_up.after_a_fault(options, report, run(options, report, rounds=rounds), run, progress)
        fit.judge(report)
    if any(kind == "memory" for kind, *_ in known):
        report.known += [each for each in report.faults if each.kind == "memory"]
        report.faults = [each for each in report.faults if each.kind != "memory"]
    if options.compared:
        _find_needs(options, report, rounds, run, progress)


def _find_needs(
    options: Options, report: Report, rounds: list[Round] | None, run: follow_up.Run, progress: Progress
) -> None:
    stock = report
    if not (options.stock and options.goes_on):
        progress.stage("Finding the patches that it needs")
        bare = replace(options, stock=True, logs=None, is_follow_up=True)
        all_faults.search(bare, stock := Report(report.on), (), rounds, run, progress)
    report.needs = sorted({each.patch for each in (*stock.faults, *stock.known) if each.patch})
    report.may_need_more = bool(stock.unknowns)
    if stock.unknowns and stock is not report:
        report.notes.append(f"It may need more patches. Without them: {stock.unknowns[0].message}")


def _run(
    options: Options,
    report: Report,
    progress: Progress,
    hidden: set[str],
    fit: Fit,
    launcher: Launcher,
    rounds: Iterable[Round] | None,
) -> list[Round]:
    """Starts one server. Returns the rounds that it was sent."""
    running, is_kept = launcher.get(options), False
    try:
        _describe(running.plan, options, report)
        progress.stage(f"Starting SGLang {report.sglang}: {report.model}, {report.layout}")
        history = _drive(running, options, report, progress, hidden, fit, rounds)
        is_kept = report.verdict == "pass" and launcher.keep(running, options)
        return history
    finally:
        if not is_kept:
            running.close()


def _drive(
    running: Running,
    options: Options,
    report: Report,
    progress: Progress,
    hidden: set[str],
    fit: Fit,
    rounds: Iterable[Round] | None,
) -> list[Round]:
    plan = running.plan
    try:
        ours, theirs = running.start()
        peer = Session(theirs, Report(options.on), options, progress) if theirs else None
        fit.start(plan)
        session = Session(ours, report, options, progress, rounds, peer)
        session.run()
        is_whole = options.node is None and rounds is None and (plan.layout.ranks > 1 or peer)
        if options.on == "gpu" and report.verdict == "pass" and is_whole and not options.reference:
            running.stop()
            reference.start_and_compare(session, options, progress, plan.folder / "reference")
        return session.driver.history
    finally:
        if report.verdict != "pass" or not running.peer_plan:
            running.stop()
        is_wanted = options.logs or (report.verdict != "pass" and not options.is_follow_up)
        if is_wanted and plan.log.exists():
            report.logs = files.keep(partial(_copy_logs, running, options, hidden), options.logs)


def _describe(plan: Plan, options: Options, report: Report) -> None:
    report.gpu, report.sglang = plan.gpu, versions.version(plan.root) or "(unversioned)"
    report.model, report.layout, report.notes = plan.model.name, str(plan.layout), plan.args.notes
    report.routine_notes = plan.args.routine_notes
    report.corrections, report.cut, report.substitutes = plan.corrected.changes, plan.cut, plan.substitutes
    report.corrected_command = plan.corrected.command if plan.corrected.changes else None
    report.command = _command(options, plan)


def _command(options: Options, plan: Plan) -> str:
    """One that repeats this check."""
    values = {
        "--sglang": options.sglang or versions.version(plan.root),
        "--on": None if options.on == "sim" else options.on,
        "--gpu": options.gpu,
        "--preset": options.preset,
        "--regress": options.regress,
        "--node": options.node,
        "--known": options.known,
        "--reference": options.reference,
    }
    switches = {
        "--stock": options.stock,
        "--all-layers": options.all_layers,
        "--all-graphs": options.all_graphs,
        "--skip-fit": options.skip_fit,
        "--all-faults": options.all_faults,
    }
    words = [word for flag, value in values.items() if value is not None for word in (flag, str(value))]
    words += [flag for flag, given in switches.items() if given] + options.traffic_words
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("SGLANG_GUARDS_") and name not in (settings.CACHE, *settings.KEYS)
    }
    serve = ["--", plan.corrected.command] if plan.corrected.command else []
    return " ".join(
        [
            *secrets.show_settings(inherited, plan.root),
            "sglang-guards check",
            *map(shlex.quote, words),
            *serve,
        ]
    )


def _copy_logs(running: Running, options: Options, hidden: set[str], kept: Path) -> str:
    def clean(file: Path) -> bytes:
        return os.fsencode(without_secrets(os.fsdecode(file.read_bytes()), hidden))

    folder, peer = running.plan.folder, running.peer_plan
    log, trace, config = (kept / name for name in LOG_FILES)
    if options.logs:
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
            for file in (folder / "trace").iterdir():
                member, content = archive.gettarinfo(file, f"./{file.name}"), clean(file)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        files.replace(trace, packed.getvalue())
        files.replace(config, (folder / "model/config.json").read_bytes())
    peers = [b"\n==== The peer's log ====\n" + clean(peer.log)] if peer and peer.log.exists() else []
    return files.replace(log, b"".join([clean(running.plan.log), *peers]))
