"""The check on a server that it starts itself."""

import os
import shlex
import shutil
import tarfile
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..common import settings, versions
from ..launch import planner
from ..launch.options import Options
from ..launch.server import secrets
from ..launch.server.corrections import Corrected
from ..launch.server.plan import Plan
from ..launch.server.processes import Server
from . import follow_up
from .progress import Progress
from .report import files
from .report.record import Report
from .session import ExpertsRefused, Session
from .traffic import reproducer
from .traffic.rounds import Round


def check(options: Options, report: Report, progress: Progress) -> None:
    try:
        _check(options, report, progress)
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
            _check(replace(options, added_args=tuple(option)), report, progress)
        finally:
            report.corrections, report.corrected_command = corrected.changes, corrected.command
        refused.finding.message = (
            f"your command does not start as given, so the check added {added}, and so must you."
            f" SGLang says: {refused.finding.message}"
        )
        report.warnings.insert(0, refused.finding)


def _check(options: Options, report: Report, progress: Progress) -> None:
    rounds = reproducer.read(options.replay) if options.replay else None
    history = _run(options, report, progress, rounds)
    follow_up.after_a_fault(options, report, history, partial(_run, progress=progress), progress)


def _run(options: Options, report: Report, progress: Progress, rounds: Iterable[Round] | None) -> list[Round]:
    """Starts one server. Returns the rounds that it was sent."""
    with tempfile.TemporaryDirectory(prefix="sglang-guards-") as name:
        folder = Path(name)
        plan = planner.make(options, folder)
        report.gpu, report.sglang = plan.gpu, versions.version(plan.root) or "(unversioned)"
        report.model, report.layout, report.notes = plan.model.name, str(plan.layout), plan.args.notes
        report.corrections = plan.corrected.changes
        report.corrected_command = plan.corrected.command if plan.corrected.changes else None
        report.command = _command(options, plan)
        progress.stage(f"Starting SGLang {report.sglang}: {report.model}, {report.layout}")
        try:
            with Server(plan, folder / "server.log") as server:
                session = Session(plan, server, report, options, progress, rounds)
                session.run()
                return session.driver.history
        finally:
            if options.logs or (report.verdict != "pass" and not options.is_follow_up):
                report.logs = files.keep(lambda kept: _copy_logs(folder, kept, options), options.logs)


def _command(options: Options, plan: Plan) -> str:
    """One that repeats this check."""
    values = {
        "--sglang": options.sglang or versions.version(plan.root),
        "--on": None if options.on == "sim" else options.on,
        "--gpu": options.gpu,
        "--preset": options.preset,
        "--regress": options.regress,
        "--node": options.node,
    }
    switches = {
        "--stock": options.stock,
        "--all-layers": options.all_layers,
        "--all-graphs": options.all_graphs,
    }
    words = [word for flag, value in values.items() if value is not None for word in (flag, str(value))]
    words += [flag for flag, given in switches.items() if given] + options.traffic_words
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("SGLANG_GUARDS_") and name not in (settings.CACHE, settings.API_KEY)
    }
    serve = ["--", plan.corrected.command] if plan.corrected.command else []
    return " ".join(
        [*secrets.show_settings(inherited), "sglang-guards check", *map(shlex.quote, words), *serve]
    )


def _copy_logs(folder: Path, kept: Path, options: Options) -> str:
    log, trace, config = (kept / name for name in files.LOG_FILES)
    if options.logs:
        with tarfile.open(trace, "w:gz") as archive:
            archive.add(folder / "trace", ".")
        shutil.copyfile(folder / "model/config.json", config)
    return str(shutil.copyfile(folder / "server.log", log))
