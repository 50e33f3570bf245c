"""The check on a server that it starts itself."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from ..common import versions
from ..launch import planner
from ..launch.options import Options
from ..launch.server.corrections import Corrected
from ..launch.server.processes import Server
from .progress import Progress
from .report.record import Report
from .session import ExpertsRefused, Session


def check(options: Options, progress: Progress) -> Report:
    try:
        return _check(options, progress)
    except ExpertsRefused as refused:
        # The user chose no expert layout, and asked about idle ranks: tell them both answers.
        option = ["--ep-size", str(refused.ranks)]
        added = " ".join(option)
        change = f"{added} is added, as SGLang refuses its own default expert layout"
        corrected = Corrected([*refused.corrected.changes, change], f"{refused.corrected.command} {added}")
        if options.exact:
            raise corrected.refusal() from None
        progress.stage(f"SGLang refuses its own default expert layout; trying {added}")
        report = _check(replace(options, added_args=tuple(option)), progress)
        report.corrections, report.corrected_command = corrected.changes, corrected.command
        refused.finding.message = (
            f"your command does not start as given, so the check added {added}, and so must you."
            f" SGLang says: {refused.finding.message}"
        )
        report.warnings.insert(0, refused.finding)
        return report


def _check(options: Options, progress: Progress) -> Report:
    with tempfile.TemporaryDirectory(prefix="sglang-guards-") as name:
        folder = Path(name)
        plan = planner.make(options, folder)
        report = Report(
            on=options.on,
            gpu=plan.gpu,
            sglang=versions.version(plan.root) or "(unversioned)",
            model=plan.model.name,
            layout=str(plan.layout),
            notes=plan.args.notes,
            corrections=plan.corrected.changes,
            corrected_command=plan.corrected.command if plan.corrected.changes else None,
        )
        progress.stage(f"Starting SGLang {report.sglang}: {report.model}, {report.layout}")
        try:
            with Server(plan, folder / "server.log") as server:
                Session(plan, server, report, options, progress).run()
        finally:
            if options.logs or report.verdict != "pass":
                report.logs = _keep_logs(folder, options.logs)
    return report


def _keep_logs(folder: Path, chosen: Path | None) -> str:
    kept = chosen or Path(tempfile.mkdtemp(prefix="sglang-guards-log-"))
    kept.mkdir(parents=True, exist_ok=True)
    if chosen:
        shutil.make_archive(str(kept / "trace"), "gztar", folder / "trace")
        shutil.copy(folder / "model/config.json", kept / "ran-config.json")
    return str(shutil.copy(folder / "server.log", kept / "checked-server.log"))
