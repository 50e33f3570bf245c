"""`sglang-guards check`, from options to exit status."""

import contextlib
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..common import releases, terminal
from ..common.blocks import Heading
from ..common.errors import BadInput, CommandError, CouldNotTell, described
from ..common.text import without_secrets
from ..deployment import listing, secrets
from ..deployment.server import Server
from ..launch import planner
from ..launch.options import Options
from . import launched, live
from .progress import Progress
from .report import files, junit, markdown, record, same_fault, sections, several
from .report.record import Finding, Report
from .running import Launcher


def list_servers(options: Options, hidden: set[str]) -> int:
    servers = planner.servers(options)
    try:
        root = releases.locate_or_newest(options.sglang)
    except CouldNotTell:
        root = None  # It only says which settings are public, so without it more of them are masked.
    hidden.update(*(secrets.of_server(server, root) for server in servers))
    print(listing.to_json(servers, root, hidden))
    return 0


def run(options: Options, results: files.Results, hidden: set[str], verbose: bool = False) -> int:
    """Adds to `hidden` the secrets that it comes across."""
    runs = _one_for_each_server(options)
    hidden |= secrets.of_inherited(os.environ, [each.server for each in runs if each.server])
    files.require_writable(
        results, [each.logs for each in runs if each.logs], [options.replay, options.known]
    )
    if options.known:  # Once for all servers, so that a bad file is the command's error.
        same_fault.read(options.known)
    reports = [_new_report(each) for each in runs]

    def clean(report: Report) -> Report:
        return report.with_text(partial(without_secrets, secrets=hidden))

    def show(report: Report, number: int) -> None:
        if sys.stdout.isatty() or number > 1:
            print()
        title = [Heading(several.title(clean(report), number, len(runs)))] if runs[1:] else []
        terminal.show([*title, *sections.page(clean(report), verbose)])

    number = 0
    try:
        with _on_signals(_leave), Launcher(runs) as launcher:
            for number, (each, report) in enumerate(zip(runs, reports, strict=True), 1):
                _check(each, report, hidden, launcher, is_alone=not runs[1:])
                if number < len(runs):
                    show(report, number)
    except BadInput:
        raise
    except BaseException:
        for report in reports[number:]:
            report.unknowns.append(
                Finding("setup", [], "startup", "", "the check was stopped before its turn")
            )
        _write([*map(clean, reports)], results)
        # The caller prints an error, and before the first request there is no more to say.
        if reports[number - 1].requests:
            show(reports[number - 1], number)
        raise
    is_kept = all(report.is_refused for report in reports) or _write([*map(clean, reports)], results)
    show(reports[-1], number)
    if runs[1:]:
        print()
        terminal.show(several.summary([*map(clean, reports)]))
    status = record.worst(reports).exit_status
    # A pass whose report is lost must not open a gate.
    return status if status or is_kept else CouldNotTell.exit_status


def _one_for_each_server(options: Options) -> list[Options]:
    if options.mode == "url":
        return [options]
    servers = planner.servers(options)
    for release in options.compared:  # Now, rather than after the first one's check.
        releases.locate(release)
    pairs = [*itertools.product(servers, options.compared or [options.sglang])]
    logs = options.logs if pairs[1:] else None
    return [
        replace(
            options,
            server=server,
            peer=_peer_of(server, servers),
            sglang=release,
            logs=files.logs_of(logs, n) if logs else options.logs,
        )
        for n, (server, release) in enumerate(pairs, 1)
    ]


def _peer_of(server: Server, servers: list[Server]) -> Server | None:
    return next((each for each in servers if {each.role, server.role} == {"prefill", "decode"}), None)


def _new_report(options: Options) -> Report:
    if not (server := options.server):
        return Report(options.mode)
    compared = options.sglang if options.compared else None
    return Report(options.mode, role=server.role, source=server.source, compared=compared)


def _check(options: Options, report: Report, hidden: set[str], launcher: Launcher, is_alone: bool) -> None:
    """One of several servers that cannot be checked does not keep the others from their verdicts."""
    progress = Progress(hidden)
    try:
        if options.mode == "url":
            live.check(options, report, progress)
        else:
            launched.check(options, report, progress, hidden, launcher)
    except BaseException as error:
        kind = "refused" if isinstance(error, BadInput) else "setup"
        scenario = next(reversed(report.requests), "startup")
        report.unknowns.append(Finding(kind, [], scenario, "", _why_stopped(error)))
        if is_alone or not isinstance(error, CommandError):
            raise
    finally:
        progress.clear()
        report.seconds = round(progress.seconds, 1)


def _write(reports: Sequence[Report], results: files.Results) -> bool:
    """Whether all of them are kept."""
    forms = (record.to_json, junit.to_xml, markdown.to_markdown)
    with _on_signals(signal.SIG_IGN):
        kept = [files.write(file, form(*reports)) for file, form in zip(results, forms, strict=True) if file]
    return all(kept)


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
        case CommandError():
            return str(error)
        case OSError() | MemoryError():
            return described(error)
        case KeyboardInterrupt():
            return "the check was stopped by SIGINT"
        case SystemExit(code=int(status)) if status > 128:
            return f"the check was stopped by {signal.Signals(status - 128).name}"
    return f"the check was stopped by {error!r}"
