"""Sends the scenarios to a server that is ready, whoever started it."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from http import HTTPStatus
from typing import Any, Protocol, TypeVar

from ...launch.server.layout import Layout
from ...launch.step_override import StepOverride
from ..analysis import values
from ..progress import Progress
from ..report.record import Finding, Report
from . import scenarios
from .client import Client, Prompt, RequestFailed

_Result = TypeVar("_Result")


class Watcher(Protocol):
    def begin(self, scenario: str) -> None: ...

    def until(self, done: Callable[[], bool]) -> None: ...

    def until_at_rest(self) -> None: ...

    def override_steps(self, override: StepOverride) -> bool:
        """False if that cannot be done here, or would change nothing."""


class Driver:
    def __init__(
        self, client: Client, watcher: Watcher, report: Report, progress: Progress, tolerance: float | None
    ) -> None:
        """Without a tolerance, values are not real and are not looked at."""
        self.scenario = "startup"
        self.served: set[tuple[str, int]] = set()  # (scenario, DP rank)
        self._tolerance = report.tolerance = tolerance
        self._outputs: list[values.Output] = []
        self._client, self._watcher, self._report, self._progress = client, watcher, report, progress

    def server_info(self) -> dict[str, Any]:
        return self._all([self._client.server_info])[0]

    def run(self, layout: Layout, info: dict[str, Any]) -> None:
        """`info` is the server's own."""
        disaggregation = info.get("disaggregation_mode"), info.get("disaggregation_transfer_backend")
        prefills = disaggregation != ("decode", "fake")
        self._client.decodes_only = not prefills
        server = scenarios.Traits(
            has_values=self._tolerance is not None,
            takes_images=prefills and self._all([self._client.takes_images])[0],
            prefills=prefills,
            chunk=_chunk(info),
            room=_room(info),
        )
        for scenario in scenarios.for_layout(layout, server):
            self._watcher.until_at_rest()
            if self._watcher.override_steps(scenario.override):
                self._play(scenario)
        self._watcher.until_at_rest()
        # Every DP rank has to answer this, so it shows that they are all still up.
        self.server_info()
        if self._tolerance is not None:
            judgement = values.judge(self._outputs, layout, self._tolerance)
            self._report.faults += judgement.faults
            self._report.unknowns += judgement.unknowns
            self._report.logprob_difference = judgement.largest_difference

    def _play(self, scenario: scenarios.Scenario) -> None:
        self._watcher.begin(scenario.name)
        requests = sum(map(len, scenario.rounds))
        self._progress.stage(f"{scenario.name}: {requests} request{'s' * (requests > 1)}")
        self.scenario = scenario.name
        self._report.requests[scenario.name] = 0
        try:
            with self._decoding(scenario.meanwhile):
                for prompts in scenario.rounds:
                    self._send(prompts)
        except RequestFailed as error:
            if not (scenario.optional and error.status == HTTPStatus.BAD_REQUEST):
                raise
            self._report.notes.append(f"The {scenario.name} scenario was not exercised: {error}")

    @contextlib.contextmanager
    def _decoding(self, prompt: Prompt | None) -> Iterator[None]:
        """Has a request decode through the block, and then aborts it."""
        if prompt is None:
            yield
            return
        name, started = uuid.uuid4().hex, threading.Event()
        stream = _in_background(partial(self._client.stream, prompt, name, started.set))
        self._watcher.until(lambda: started.is_set() or stream.done())
        yield
        if stream.done():
            self._report.notes.append(f"In {self.scenario}, the request to be aborted had already ended.")
        self._all([partial(self._client.abort, name)])
        self._all([stream.result])

    def _send(self, prompts: list[Prompt]) -> None:
        answers = self._all([partial(self._client.generate, prompt) for prompt in prompts])
        for prompt, answer in zip(prompts, answers, strict=True):
            self._report.requests[self.scenario] += 1
            facts = answer.get("meta_info", {})
            self._outputs.append(values.Output.read(prompt.tokens, self.scenario, facts))
            self.served.add((self.scenario, facts.get("dp_rank") or 0))
            if prompt.image:  # The chat API does not say who served it.
                continue
            if facts.get("completion_tokens") != prompt.new_tokens:
                message = f"a request for {prompt.new_tokens} tokens ended with {facts.get('finish_reason')}"
                self._report.unknowns.append(Finding("request", [], self.scenario, "", message))
            elif prompt.dp_rank is not None and facts.get("dp_rank") != prompt.dp_rank:
                message = f"a request for DP rank {prompt.dp_rank} was served by {facts.get('dp_rank')}"
                self._report.unknowns.append(Finding("not-reached", [], self.scenario, "", message))

    def _all(self, calls: list[Callable[[], _Result]]) -> list[_Result]:
        futures = [_in_background(call) for call in calls]
        self._watcher.until(lambda: all(future.done() for future in futures))
        return [future.result() for future in futures]


def _room(info: dict[str, Any]) -> int:
    """How many tokens a request can have beside a short prompt."""
    return max(1, int(info.get("max_req_input_len") or 0) - 64)


def _chunk(info: dict[str, Any]) -> int | None:
    """The most tokens that a rank prefills at once, if a prompt may be longer."""
    size = info.get("chunked_prefill_size") or 0
    return size if 0 < size < _room(info) else None


def _in_background(call: Callable[[], _Result]) -> Future[_Result]:
    """Unlike a pool's, this thread does not keep the program alive over a request that is never answered."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
