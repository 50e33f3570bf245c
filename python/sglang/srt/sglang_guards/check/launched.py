"""The check on a server that it starts itself."""

import re
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .. import gpus
from ..errors import BadInput
from ..patching import support
from . import findings
from . import plan as plans
from .client import Client, RequestFailed
from .drive import Driver
from .layout import Layout
from .options import Options
from .progress import Progress
from .report import Finding, Report
from .server import Server
from .timeline import Timeline
from .watch import Stopped, Watch

_DAY_SECONDS = 24 * 3600


class _ExpertsRefused(BadInput):
    """SGLang cannot split this model's experts the way it does by default."""

    def __init__(self, finding: Finding, ranks: int) -> None:
        super().__init__(finding.message)
        self.finding, self.ranks = finding, ranks


def check(options: Options, progress: Progress) -> Report:
    try:
        return _check(options, progress)
    except _ExpertsRefused as refused:
        # The user chose no expert layout, and asked about idle ranks: tell them both answers.
        option = ["--ep-size", str(refused.ranks)]
        progress.stage(f"SGLang refuses its own default expert layout; trying {' '.join(option)}")
        report = _check(replace(options, serve_args=[*options.serve_args, *option]), progress)
        refused.finding.message = (
            f"your command does not start as given, so the check added {' '.join(option)}, and so must you."
            f" SGLang says: {refused.finding.message}"
        )
        report.warnings.insert(0, refused.finding)
        return report


def _check(options: Options, progress: Progress) -> Report:
    with tempfile.TemporaryDirectory(prefix="sglang-guards-") as name:
        folder = Path(name)
        plan = plans.make(options, folder)
        report = Report(
            on=options.on,
            gpu=gpus.find(plan.setup.simulated_gpu or "").name,
            sglang=support.version(plan.root) or "(unversioned)",
            model=plan.model.name,
            layout=str(plan.layout),
            notes=plan.args.notes,
        )
        progress.stage(f"Starting SGLang {report.sglang}: {report.model}, {report.layout}")
        try:
            with Server(plan, folder / "server.log") as server:
                _Run(plan, server, report, options.timeout, progress).run()
        finally:
            if options.logs or report.verdict != "pass":
                report.logs = _keep_logs(folder, options.logs)
    return report


def _keep_logs(folder: Path, chosen: Path | None) -> str:
    kept = chosen or Path(tempfile.mkdtemp(prefix="sglang-guards-log-"))
    kept.mkdir(parents=True, exist_ok=True)
    if chosen:
        shutil.make_archive(str(kept / "trace"), "gztar", folder / "trace")
    return str(shutil.copy(folder / "server.log", kept))


class _Run:
    def __init__(
        self, plan: plans.Plan, server: Server, report: Report, timeout: float, progress: Progress
    ) -> None:
        self.plan, self.server, self.report, self.timeout = plan, server, report, timeout
        self.timeline = Timeline(Path(plan.setup.trace_dir), plan.layout)
        self.watch = Watch(server, self.timeline, plan.layout, timeout, progress)
        # The watch decides when to give up, as it can tell a slow server from a stuck one.
        self.client = Client(plan.url, plan.args.get("--api-key"), _DAY_SECONDS)
        self.driver = Driver(self.client, self.watch, report, progress)

    def run(self) -> None:
        report, layout = self.report, self.plan.layout
        try:
            self._serve()
        except Stopped as stopped:
            self._explain(stopped.timed_out)
        else:
            report.faults += self.watch.comparison.disagreements(finished=True)
            if report.verdict == "pass":
                report.unknowns += findings.never_idle(self.timeline, layout)
        report.unknowns += findings.swallowed_gaps(self.timeline)
        report.warnings += findings.empty_grids(self.timeline)
        if probes := ", ".join(sorted(self.timeline.probes)):
            report.notes.append(
                f"SGLang looked for these and ran without, as they are not simulated: {probes}."
            )
        for rank, process in self.timeline.ranks.items():
            report.patches = process.patches if report.patches is None else report.patches
            cells = report.ranks[rank] = {"startup": list[str]()}
            for step in process.passes:
                cells[step.scenario] = sorted({*cells.get(step.scenario, ()), step.shape})

    def _serve(self) -> None:
        self.watch.until(_now_and_then(self.client.is_ready))
        try:
            served = Layout.from_server_info(self.driver.server_info())
            if not served.has_ranks_of(self.plan.layout):
                message = f"the server runs {served}, not the {self.plan.layout} that was asked for"
                self.report.unknowns.append(Finding("layout", [], "startup", "", message))
                return
            self.report.layout = str(served)
            self.driver.run(served)
        except RequestFailed as error:
            # If the server is dying, its own account is the better one.
            deadline = time.monotonic() + 1
            self.watch.until(lambda: time.monotonic() > deadline)
            self.report.unknowns.append(Finding("request", [], self.driver.scenario, "", str(error)))

    def _explain(self, timed_out: bool) -> None:
        report, scenario = self.report, self.timeline.scenario
        if not timed_out:
            self.watch.let_stragglers_finish()
        failures = findings.failures(self.timeline, self.plan.root)
        report.unknowns += [finding for finding in failures if finding.kind == "gap"]
        if not report.unknowns and not timed_out:
            self._raise_if_refused(failures)
        report.faults += [finding for finding in failures if finding.kind != "gap"]
        report.faults += self.watch.comparison.disagreements()
        if report.verdict != "pass":
            return
        if timed_out:
            message = f"no rank did anything for {self.timeout:g} s (see --timeout)"
            report.unknowns.append(Finding("timeout", [], scenario, "", message))
        else:
            message = f"it ended without an exception; the log's last word is: {self._last_words()}"
            report.unknowns.append(Finding("exit", self.watch.lost, scenario, "", message))

    def _raise_if_refused(self, failures: list[Finding]) -> None:
        for refusal in (finding for finding in failures if finding.kind == "refusal"):
            in_experts = any(place.startswith("srt/layers/moe/") for place in refusal.stack)
            if in_experts and not self.plan.args.matching("^--(ep-size|moe-)"):
                raise _ExpertsRefused(refusal, self.plan.layout.tp)
            raise BadInput(f"SGLang refuses the model or the layout ({refusal.where}): {refusal.message}")
        if self.timeline.ranks:
            return
        # Before any rank has started, SGLang has done nothing but read its arguments and the config.
        if failures:
            raise BadInput(f"SGLang refuses the command or the model: {failures[0].message}")
        if usage := re.search(r"^sglang.*?: error: (.*)", self._log(), re.MULTILINE):
            raise BadInput(f"SGLang refuses the command: {usage[1]}")

    def _log(self) -> str:
        return self.server.log.read_text("utf-8", errors="replace")

    def _last_words(self) -> str:
        return self._log().strip().rpartition("\n")[2][:300]


def _now_and_then(ask: Callable[[], bool], seconds: float = 0.5) -> Callable[[], bool]:
    asked = 0.0

    def ask_if_due() -> bool:
        nonlocal asked
        if time.monotonic() - asked < seconds:
            return False
        asked = time.monotonic()
        return ask()

    return ask_if_due
