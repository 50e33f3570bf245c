"""`sglang-guards check`, from options to exit status."""

import os
import signal
import sys
import traceback
from pathlib import Path

from ..errors import BadInput, CommandError, CouldNotTell
from . import launched, live
from .options import Options
from .progress import Progress
from .render import render
from .report import EXIT_STATUS, Finding, Report


def run(options: Options, report_file: Path | None) -> int:
    _require_writable(report_file, options.logs)
    for number in (signal.SIGTERM, signal.SIGHUP):
        # Leaving by an exception takes the server down on the way.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    progress = Progress()
    try:
        report = (launched if options.on in ("sim", "gpu") else live).check(options, progress)
    except CouldNotTell as error:
        report = Report(
            options.on if options.on in ("sim", "gpu") else "url",
            unknowns=[Finding("setup", [], "startup", "", str(error))],
        )
        _write(report, report_file)
        raise
    except CommandError:
        raise
    except Exception as error:
        # Python's own exit status for this would read as "fault found".
        traceback.print_exc()
        raise CouldNotTell(f"the check itself failed: {error!r}") from error
    finally:
        progress.clear()
    report.seconds = round(progress.seconds, 1)
    _write(report, report_file)
    print(f"\n{render(report)}")
    return EXIT_STATUS[report.verdict]


def _require_writable(report_file: Path | None, logs: Path | None) -> None:
    """Now, rather than after minutes of work."""
    if report_file and (report_file.is_dir() or not os.access(report_file.parent, os.W_OK)):
        raise BadInput(f"cannot write the report to {report_file}")
    try:
        if logs:
            logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot keep logs in {logs}: {error.strerror}") from error


def _write(report: Report, report_file: Path | None) -> None:
    if report_file:
        report_file.write_text(report.to_json(), "utf-8")
