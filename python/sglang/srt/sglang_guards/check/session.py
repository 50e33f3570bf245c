"""Takes a server that the check has started through the scenarios, and works out how it ended."""

import linecache
import re
import time
from collections.abc import Callable, Iterable
from functools import partial

from ..common import outgrown_buffers
from ..common.errors import BadInput, CommandError
from ..launch import model_folder
from ..launch.hooks import as_typed
from ..launch.hooks.setup import DAY_SECONDS
from ..launch.options import Options
from ..launch.server import corrections, machine, swaps
from . import known_faults, statements
from .analysis import coverage, findings, frozen_kernels, handovers, hangs, unproven
from .progress import Progress
from .report.record import Finding, RankState, Report
from .running import Started
from .traffic import interruptions
from .traffic.client import Client
from .traffic.driver import REPLAY, Driver
from .traffic.features import SwitchedOn
from .traffic.pair_client import PairClient
from .traffic.rounds import Round
from .traffic.transport import RequestFailed
from .watch import Stopped, Watch

_CRASH = re.compile("Fatal Python error|terminate called|CUDA error")


class ExpertsRefused(BadInput):
    """SGLang cannot split this model's experts the way it does by default."""

    def __init__(self, finding: Finding, ranks: int, corrected: corrections.Corrected) -> None:
        super().__init__(finding.message)
        self.finding, self.ranks, self.corrected = finding, ranks, corrected


class Session:
    def __init__(
        self,
        started: Started,
        report: Report,
        options: Options,
        progress: Progress,
        rounds: Iterable[Round] | None = None,
        peer: "Session | None" = None,
    ) -> None:
        """Given `rounds`, it sends those in place of the check's own traffic."""
        plan, server, self.timeline = started
        self.plan, self.server, self.report, self.timeout = plan, server, report, options.timeout
        self.watch = Watch(server, self.timeline, plan, options.timeout, progress)
        # The watch decides when to give up, as it can tell a slow server from a stuck one.
        key = plan.args.get("--api-key") or plan.admin_key
        self.client, self.peer, self._is_peer_given = (
            Client(plan.url, key, DAY_SECONDS),
            peer,
            bool(options.peer),
        )
        if peer:
            self.client, self.watch.peer = (
                PairClient(plan, peer.plan, key, DAY_SECONDS, peer.client),
                peer.watch,
            )
            whose = "the deployment's" if options.peer else "a plain"
            report.peer = f"{whose} {peer.plan.setup.role} server, {peer.plan.layout}"
        self.client.administer_with(plan.admin_key or key)
        switched_on = SwitchedOn.of(plan, peer.plan if peer else None)
        self.driver = Driver(self.client, self.watch, report, progress, options, switched_on)
        self.regressed, self._leaves_out = options.regress, bool(options.left_out)
        self._rounds, self._is_exact = rounds, options.exact
        self._abilities: coverage.Abilities | None = None

    def run(self) -> None:
        try:
            self._judge()
        finally:  # A run that is stopped still reports how far it got.
            self._record_ranks()
        for finding in self.report.findings:
            self.add_context(finding)

    def attempt(self, work: Callable[[], None]) -> None:
        """In place of `run`, for a server that is not being judged. The report says what stopped the work."""
        try:
            try:
                self.watch.until(_now_and_then(self.client.is_ready))
                work()
            except Stopped as stopped:
                self._explain(stopped.timed_out)
        except (RequestFailed, CommandError) as error:
            self.report.unknowns.append(self._failed_request(self.timeline.scenario, str(error)))

    def _judge(self) -> None:
        report = self.report
        try:
            self._serve()
        except Stopped as stopped:
            if self.peer and self.peer.watch.has_stopped:
                self._explain_peer(self.peer)
            else:
                self._explain(stopped.timed_out)
        else:
            report.faults += self.watch.disagreements(finished=True)
        faults, warnings = frozen_kernels.findings(self.timeline)
        report.faults += faults + findings.suspicions(self.timeline, faults=True)
        # Any other fault may be why the ranks' rows no longer fit together.
        report.faults = report.faults or [*self.watch.sums.faults()]
        report.sums = self.watch.sums.by_layer()
        report.warnings += warnings + findings.suspicions(self.timeline, faults=False)
        report.notes += self.watch.peers.notes()
        self._judge_coverage()
        report.unknowns += findings.swallowed_gaps(self.timeline) + findings.lost_hooks(self.timeline)
        report.warnings += findings.empty_grids(self.timeline)
        report.unproven += (
            unproven.findings(self.timeline, report.sglang) if self.plan.setup.simulated_gpu else []
        )
        carried = {name for process in self.timeline.ranks.values() for name in process.patches or ()}
        for fault in report.faults:
            if fault.signs:
                patch = known_faults.mending_patch(self.plan.root, [], "", [], signs=fault.signs)
                fault.patch = None if patch in carried else patch
            fault.fixed_in = known_faults.mending_release(fault.patch, self.regressed)
            if not (fault.patch or fault.advice):
                fault.advice = outgrown_buffers.advice(fault.message)
        if self.plan.setup.fewer_graphs and any(process.graphs for process in self.timeline.ranks.values()):
            report.note_routine("Captured a small and the largest graph of each phase (see --all-graphs).")
        if probes := ", ".join(sorted(self.timeline.probes)):
            report.note_routine(
                f"SGLang looked for these and ran without, as they are not simulated: {probes}."
            )

    def _states(self) -> list[RankState]:
        return coverage.states(self._abilities, self.timeline) if self._abilities else []

    def _judge_coverage(self) -> None:
        report, timeline, is_replay = self.report, self.timeline, self._rounds is not None
        report.coverage, report.features = (
            self._states(),
            coverage.features(timeline) + sorted(self.driver.features),
        )
        if self.peer and handovers.has_taken_any(self._halves(self.peer)[1].timeline):
            report.features.append(swaps.TRANSFER)
        report.pad_rows_followed, report.pad_rows_lost_in = (
            timeline.marked_pad_rows,
            sorted(timeline.marks_lost_in),
        )
        report.addresses_unchecked_in = sorted(timeline.addresses_unchecked_in)
        if report.verdict != "pass":
            return
        report.warnings += coverage.limits(self._abilities, is_replay) if self._abilities else []
        if not is_replay:
            report.not_run = [
                name for name in dict.fromkeys(self.plan.features) if name not in report.features
            ]
            if report.not_run and self._is_exact:
                message = f"--exact was given, and these did not run: {', '.join(report.not_run)}"
                report.unknowns.append(Finding("not-run", [], timeline.scenario, "", message))
            # What lies behind a fault that was stepped around cannot be reached.
            unseen = report.warnings if self._leaves_out else report.unknowns
            unseen += coverage.missed(report.coverage, timeline.scenario)
            unseen += findings.never_idle(
                timeline, self.plan.layout, bool(self.peer) or self.plan.args.is_decode_server
            )

    def _record_ranks(self) -> None:
        report = self.report
        for rank, process in self.timeline.ranks.items():
            report.patches = process.patches if report.patches is None else report.patches
            cells = report.ranks[rank] = {"startup": list[str]()}
            for step in process.passes:
                cells[step.scenario] = sorted({*cells.get(step.scenario, ()), *step.shapes})

    def add_context(self, finding: Finding) -> None:
        path, _, line = finding.where.rpartition(":")
        if line.isdigit():
            finding.source = (
                linecache.getline(str(self.plan.root / "sglang" / path), int(line)).strip() or None
            )
        for rank, process in self.timeline.ranks.items():
            if (finding.stack or finding.kind == "hang") and rank in finding.ranks and process.in_pass:
                finding.steps[rank] = process.passes[-1].shapes

    def _serve(self) -> None:
        if 0 not in self.plan.nodes:
            self.report.notes.append("This report covers this node's ranks. Node 0's has the requests.")
            self.watch.until(lambda: bool(self.timeline.passes))
            self.watch.begin("serving")
            self.watch.until(lambda: False)
        self.watch.until(_now_and_then(self.client.is_ready))
        try:
            info = self.driver.connect()
            served = info.layout
            if not served.has_ranks_of(self.plan.layout):
                message = f"the server runs {served}, not the {self.plan.layout} that was asked for"
                self.report.unknowns.append(Finding("layout", [], "startup", "", message))
                return
            self.report.layout, self.report.graphs = str(served), info.graph_modes
            self._abilities = info.abilities
            if self._rounds is None:
                self.driver.run(again=lambda: bool(coverage.missed(self._states(), "")))
                self.driver.search_lengths(lambda: frozen_kernels.lengths_to_try(self.timeline))
                # These are the same for either role, so a pair that stays up for both gets them once.
                if self.peer and not self.timeline.has_begun(interruptions.RECOMPUTED):
                    self._interrupt(self.peer)
            else:
                self.driver.play(REPLAY, self._rounds)
        except RequestFailed as error:
            # If the server is dying, its own account is the better one.
            deadline = time.monotonic() + 1
            self.watch.until(lambda: time.monotonic() > deadline)
            machine.require_room()
            self.report.unknowns.append(self._failed_request(self.driver.scenario, str(error)))

    def _halves(self, peer: "Session") -> tuple["Session", "Session"]:
        """The prefill server, and the decode server."""
        return (self, peer) if self.plan.setup.role == "prefill" else (peer, self)

    def _interrupt(self, peer: "Session") -> None:
        prefill, decode = self._halves(peer)
        assert isinstance(self.client, PairClient)
        pair = interruptions.Interruptions(
            self.client, self.watch, prefill.plan, decode.plan, decode.timeline
        )
        # Only a transfer that the check carries can be held up.
        if self.plan.setup.pair_key:
            self.driver.act(interruptions.INTERRUPTED, pair.during_transfers)
        self.driver.act(interruptions.RECOMPUTED, pair.recompute)

    def _failed_request(self, scenario: str, message: str) -> Finding:
        """Unknown, as the check's own tokenizer or request may be the cause."""
        cause = self.timeline.request_error
        message += f", after {cause.message}" if cause else ""
        return Finding("request", [], scenario, cause.where if cause else "", message)

    def _explain(self, timed_out: bool) -> None:
        report, scenario = self.report, self.timeline.scenario
        if not timed_out:
            self.watch.hear_out_the_launcher()
            self.watch.let_stragglers_finish()
        failures = findings.failures(
            self.timeline, partial(known_faults.mending_patch, self.plan.root, regressed=self.regressed)
        )
        machine.raise_if_in_the_way(finding.message for finding in failures)
        report.unknowns += [finding for finding in failures if finding.kind == "gap"]
        if not report.unknowns and not timed_out:
            self._raise_if_refused(failures)
        report.faults += [finding for finding in failures if finding.kind not in ("gap", "peer")]
        report.faults += self.watch.disagreements()
        report.faults += [] if report.faults else self.watch.hangs() or self.watch.misrouted()
        if report.verdict != "pass" or self.timeline.has_silent_fault or self.watch.sums.faults():
            return
        if timed_out:
            message = f"no rank did anything for {self.timeout:g} s (see --timeout)"
            message += f". {hangs.standing(self.timeline.ranks)}" if self.timeline.ranks else ""
            report.unknowns.append(Finding("timeout", [], scenario, "", message))
        elif failures and not self.watch.lost:
            # This is how the other nodes learn that node 0 is done.
            if scenario != "serving" or self.timeline.in_pass:
                message = "these ranks lost a peer; if it ran on another node, that node's report says why"
                report.unknowns.append(Finding("peer", failures[0].ranks, scenario, "", message))
        elif self.timeline.request_error and scenario == "startup":
            report.unknowns.append(self._failed_request(scenario, "SGLang's warmup failed"))
        else:
            message = f"it ended without an exception; the log's last line is: {self._last_words()}"
            # In simulation, only our own code can have crashed that hard.
            crashed = self.watch.lost and not self.plan.setup.simulated_gpu and _CRASH.search(self._log())
            found = report.faults if crashed else report.unknowns
            found.append(Finding("exit", self.watch.lost, scenario, "", message))

    def _explain_peer(self, peer: "Session") -> None:
        """A wrong transfer is the pair's fault. Any other of a peer that the check supplied is unknown."""
        theirs, whose = peer.report, self.report.peer
        try:
            peer._explain(timed_out=False)
        except BadInput as error:
            theirs.unknowns.append(Finding("peer", [], "startup", "", str(error)))
        theirs.faults += findings.suspicions(peer.timeline, faults=True)
        for each in (*theirs.faults, *theirs.unknowns):
            peer.add_context(each)
            is_fault = each in theirs.faults and (self._is_peer_given or each.kind == "transfer")
            each.message, each.kind = f"on {whose}: {each.message}", each.kind if is_fault else "peer"
            (self.report.faults if is_fault else self.report.unknowns).append(each)

    def _raise_if_refused(self, failures: list[Finding]) -> None:
        if refusals := as_typed.refusals(self.plan.setup):
            raise BadInput(f"SGLang refuses the command: {'; '.join(map(self._briefly, refusals))}")
        for failure in failures if not self.timeline.passes else ():
            model_folder.raise_if_incomplete(
                self.plan.model, self.plan.draft, self.plan.args, failure.message, failure.stack
            )
        for refusal in (finding for finding in failures if finding.kind == "refusal"):
            in_experts = any(place.startswith("srt/layers/moe/") for place in refusal.stack)
            if in_experts and not self.plan.args.matching("^--(ep-size|moe-)"):
                raise ExpertsRefused(refusal, self.plan.layout.tp, self.plan.corrected)
            raise BadInput(f"SGLang refuses the model or the layout ({refusal.where}): {refusal.message}")
        if self.timeline.passes or any(f.ranks for f in failures):
            return
        # Until then the launcher has done nothing but read its arguments, the config and the tokenizer.
        if failures:
            where, message = failures[0].where, failures[0].message
            place = f" ({where})" if where else ""
            if ":" not in message and where:  # An error with no words, as from a bare `assert`.
                path, _, line = where.rpartition(":")
                message += f" at `{statements.at(self.plan.root / 'sglang' / path, int(line))}`"
            raise BadInput(f"SGLang refuses the command or the model{place}: {message}")
        if usage := re.search(r"^sglang.*?: error: (.*)", self._log(), re.MULTILINE):
            raise BadInput(f"SGLang refuses the command: {self._briefly(usage[1])}")

    def _briefly(self, complaint: str) -> str:
        """Argparse's, less the values of flags that it does not know, which may be keys."""
        flags = re.findall(r" (--[^\s=]+)", complaint) if complaint.startswith("unrecognized") else []
        return corrections.name_unknown(flags, self.plan.args.declared) or complaint

    def _log(self) -> str:
        return self.server.log.read_text("utf-8", errors="replace")

    def _last_words(self) -> str:
        return self._log().strip().rpartition("\n")[2][:300]


def _now_and_then(ask: Callable[[], bool], seconds: float = 0.15) -> Callable[[], bool]:
    asked = 0.0

    def ask_if_due() -> bool:
        nonlocal asked
        if time.monotonic() - asked < seconds:
            return False
        asked = time.monotonic()
        return ask()

    return ask_if_due
