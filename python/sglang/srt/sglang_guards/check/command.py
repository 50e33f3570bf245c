"""`sglang-guards check`, from options to exit status."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..common import terminal
from ..common.errors import BadInput, CouldNotTell
from ..common.text import without_secrets
from ..launch.options import Options
from . import launched, live
from .progress import Progress
from .report import files, junit, markdown, sections
from .report.record import EXIT_STATUS, Finding, Report


def run(options: Options, results: files.Results, secrets: set[str], verbose: bool = False) -> int:
    files.require_writable(
        results, options.logs, [*options.serve_args, options.sglang or "", str(options.replay or "")]
    )
    report, progress = Report(options.mode), Progress(secrets)

    def conclude(printed: bool) -> None:
        progress.clear()
        report.seconds = round(progress.seconds, 1)
        clean = report.with_text(partial(without_secrets, secrets=secrets))
        with _on_signals(signal.SIG_IGN):
            _write(clean, results)
        if printed:
            if sys.stdout.isatty():
                print()
            terminal.show(sections.page(clean, verbose))

    try:
        with _on_signals(_leave):
            (live if options.mode == "url" else launched).check(options, report, progress)
    except BadInput:
        progress.clear()
        raise
    except BaseException as error:
        scenario = next(reversed(report.requests), "startup")
        report.unknowns.append(Finding("setup", [], scenario, "", _why_stopped(error)))
        # The caller prints an error, and before the first request there is no more to say.
        conclude(printed=bool(report.requests))
        raise
    conclude(printed=True)
    return EXIT_STATUS[report.verdict]


def _write(report: Report, results: files.Results) -> None:
    forms = (Report.to_json, junit.to_xml, markdown.to_markdown)
    for file, form in zip(results, forms, strict=True):
        if file:
            files.write(file, form(report))


def _leave(number: int, _: object) -> None:
    # Leaving by an exception takes the server down on the way.
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


@contextlib.contextmanager
def _on_signals(handler: Callable[[int, Any], None] | signal.Handlers) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # One that is ignored, as under nohup, stays so.
    before = {n: signal.signal(n, handler) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _why_stopped(error: BaseException) -> str:
    match error:
        case CouldNotTell():
            return str(error)
        case KeyboardInterrupt():
            return "the check was stopped by SIGINT"
        case SystemExit(code=int(status)) if status > 128:
            return f"the check was stopped by {signal.Signals(status - 128).name}"
    return f"the check was stopped by {error!r}"
