"""Forecasts the whole model's memory, on a second simulated server that starts beside the checked one."""

import contextlib
import time
import uuid
from dataclasses import replace
from functools import partial

from ..common import scratch
from ..launch import planner
from ..launch.options import Options
from ..launch.server.plan import Plan
from ..launch.step_override import HELD, Orders
from .analysis import findings, memory
from .progress import Progress
from .report.record import Finding, Report
from .running import Started
from .session import Session
from .traffic.transport import in_background

_REQUESTS_A_STEP = 16  # The time to simulate a prefill grows with the square of its requests.
_SPARE_TOKENS = 8  # For the answer, and for drafts.
_SHARE_OF_THE_CACHE = 0.98  # SGLang keeps some pages back.
_SECONDS_TO_BE_ADMITTED = 30
_SURELY_OUT = 2 << 30  # Beyond the forecast's error.


class Fit(contextlib.ExitStack):
    """Its server lasts as long as the `with` block."""

    def __init__(self, options: Options, progress: Progress, prefix: str) -> None:
        super().__init__()
        self._options, self._progress, self._prefix = options, progress, prefix
        self._session: Session | None = None
        self._unjudged: str | None = None
        self._is_settled = options.on != "sim"

    def start(self, checked: Plan) -> None:
        """Only the first server that is checked counts."""
        if self._is_settled:
            return
        options, self._is_settled = self._options, True
        reasons = {
            "--skip-fit was given": options.skip_fit,
            "a preset only stands in for a model": checked.model.is_preset,
            "only a report's requests were sent": options.replay,
            "--node starts a part of the server": options.node is not None,
        }
        self._unjudged = next((reason for reason, holds in reasons.items() if holds), None)
        if not self._unjudged:
            folder = self.enter_context(scratch.folder(self._prefix))
            plan = planner.make(replace(options, logs=None), folder, for_memory=True)
            self._session = Session(
                Started.until_closed(plan, self), Report(options.on), options, self._progress
            )

    def judge(self, report: Report) -> None:
        report.fit_unjudged = self._unjudged
        if not (session := self._session):
            return
        self._progress.stage("Forecasting the whole model's memory")
        sent: dict[str, int] = {}
        session.attempt(partial(_fill, session, sent))
        ranks, trouble = session.timeline.ranks, [*session.report.faults, *session.report.unknowns]
        faults: list[Finding] = []
        if (rank := memory.fullest(ranks)) is not None and (sized := ranks[rank].sized) and sized.weights:
            has_own_limit = "--max-running-requests" in session.plan.args.options
            found = memory.forecast(rank, sized, ranks[rank].peaks, session.plan.layout, sent, has_own_limit)
            report.memory, faults = found.memory, found.faults
            report.warnings += found.warnings
        told = {each.where for each in report.findings}
        for is_fault in (True, False):
            freed = (each for each in findings.suspicions(session.timeline, is_fault) if each.kind == "freed")
            (faults if is_fault else report.warnings).extend(each for each in freed if each.where not in told)
        for each in faults:
            session.add_context(each)
        if trouble and not faults:
            place = f" at {trouble[0].where}" if trouble[0].where else ""
            report.fit_unjudged = "the server with every layer did not get to its end"
            # Otherwise the checked server has most likely met the same.
            if report.verdict == "pass" and not report.known:
                message = f"with every layer it failed{place}: {trouble[0].message}"
                report.unknowns.append(Finding("fit", [], trouble[0].scenario, trouble[0].where, message))
        report.faults += faults


def _fill(session: Session, sent: dict[str, int]) -> None:
    """Sends the longest prompt and the largest batch, and notes their sizes."""
    args = session.plan.args
    sized = [process.sized for process in session.timeline.ranks.values() if process.sized]
    session.client.decodes_only = args.is_decode_server
    new_tokens = 1 if args.given.get("--disaggregation-mode") == ["prefill"] else 2
    if not args.is_decode_server:
        room = int(_SHARE_OF_THE_CACHE * min(each.kv_tokens for each in sized))
        longest = max(min(sized[0].longest_prompt - _SPARE_TOKENS, room), 1)
        sent[memory.PROMPT] = longest
        while not _send(session, memory.PROMPT, 1, sent[memory.PROMPT], new_tokens):
            sent[memory.PROMPT] = (sent[memory.PROMPT] + 1) // 2
    # What a server that has run out would do next does not matter.
    if max(map(memory.need, session.timeline.ranks.values())) > sized[0].total + _SURELY_OUT:
        return
    sent[memory.BATCH] = min(each.most_requests for each in sized)
    _send(session, memory.BATCH, sent[memory.BATCH], 1, new_tokens)


def _send(session: Session, scenario: str, count: int, length: int, new_tokens: int) -> bool:
    """The ranks hold the requests back until all are there, so that they meet in one batch.

    False for a prompt that SGLang accepts and never finds room for.
    """
    plan, watch, timeline = session.plan, session.watch, session.timeline
    watch.begin(scenario)
    names = [f"{HELD}{uuid.uuid4().hex}" for _ in range(count)]
    dp_rank = 0 if plan.layout.dp_ranks > 1 else None
    answer = in_background(partial(session.client.generate_alike, names, length, new_tokens, dp_rank))
    # SGLang prefills while any request waits, so they all decode together.
    arrivals = {name: place // _REQUESTS_A_STEP for place, name in enumerate(names)}
    watch.until(lambda: timeline.held >= arrivals.keys() or answer.done())
    session.client.give(Orders(override=0, arrivals=arrivals, aborts={}, lengths=[]))
    passes, deadline = len(timeline.passes), time.monotonic() + _SECONDS_TO_BE_ADMITTED

    def is_left_waiting() -> bool:
        return length > 1 and time.monotonic() > deadline and len(timeline.passes) == passes

    watch.until(lambda: answer.done() or is_left_waiting())
    if is_left_waiting():
        for name in arrivals:
            session.client.cancel(name)
        return False
    answer.result()
    watch.until(lambda: not timeline.in_pass)
    return True
