"""`sglang-guards check`, from options to exit status."""

import os
import signal
import sys
from pathlib import Path

from ..common.errors import BadInput, CouldNotTell
from ..launch.options import Options
from . import launched, live
from .progress import Progress
from .report import junit
from .report.record import EXIT_STATUS, Finding, Report
from .report.terminal import render


def run(options: Options, report_file: Path | None, junit_file: Path | None = None) -> int:
    _require_writable([report_file, junit_file], options.logs)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            # Leaving by an exception takes the server down on the way.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    progress = Progress()
    try:
        report = (live if options.mode == "url" else launched).check(options, progress)
    except BadInput:
        raise
    except BaseException as error:
        # An earlier run's report must not be taken for this one's.
        reason = str(error) if isinstance(error, CouldNotTell) else f"the check was stopped by {error!r}"
        _write(
            Report(options.mode, unknowns=[Finding("setup", [], "startup", "", reason)]),
            report_file,
            junit_file,
        )
        raise
    finally:
        progress.clear()
    report.seconds = round(progress.seconds, 1)
    print(f"\n{render(report)}")
    _write(report, report_file, junit_file)
    return EXIT_STATUS[report.verdict]


def _require_writable(reports: list[Path | None], logs: Path | None) -> None:
    """Now, rather than after minutes of work."""
    files = list(filter(None, reports))
    for file in files:
        if file.is_dir() or not os.access(f"{file.parent}/", os.W_OK):
            raise BadInput(f"cannot write the report to {file}")
    if len({file.resolve() for file in files}) < len(files):
        raise BadInput("--report and --junit name the same file")
    try:
        if logs:
            logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot keep logs in {logs}: {error.strerror}") from error


def _write(report: Report, report_file: Path | None, junit_file: Path | None) -> None:
    if junit_file:
        junit_file.write_text(junit.to_xml(report), "utf-8")
    if report_file:
        report_file.write_text(report.to_json(), "utf-8")
