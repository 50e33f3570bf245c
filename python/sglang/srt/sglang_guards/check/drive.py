"""Sends the scenarios to a server that is ready, whoever started it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol, TypeVar

from . import scenarios, values
from .client import Client, Prompt
from .layout import Layout
from .progress import Progress
from .report import Finding, Report
from .steering import Steering

_Result = TypeVar("_Result")


class Watcher(Protocol):
    def begin(self, scenario: str) -> None: ...

    def until(self, done: Callable[[], bool]) -> None: ...

    def until_at_rest(self) -> None: ...

    def steer(self, steering: Steering) -> bool:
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

    def run(self, layout: Layout) -> None:
        for scenario in scenarios.for_layout(layout, with_values=self._tolerance is not None):
            self._watcher.until_at_rest()
            if self._watcher.steer(scenario.steering):
                self._begin(scenario.name, sum(map(len, scenario.rounds)))
                for prompts in scenario.rounds:
                    self._send(prompts)
        self._watcher.until_at_rest()
        # Every DP rank has to answer this, so it shows that they are all still up.
        self.server_info()
        if self._tolerance is not None:
            judgement = values.judge(self._outputs, layout, self._tolerance)
            self._report.faults += judgement.faults
            self._report.unknowns += judgement.unknowns
            self._report.logprob_difference = judgement.largest_difference

    def _begin(self, scenario: str, requests: int) -> None:
        self._watcher.begin(scenario)
        self._progress.stage(f"{scenario}: {requests} requests")
        self.scenario = scenario
        self._report.requests[scenario] = 0

    def _send(self, prompts: list[Prompt]) -> None:
        answers = self._all([partial(self._client.generate, prompt) for prompt in prompts])
        for prompt, answer in zip(prompts, answers, strict=True):
            self._report.requests[self.scenario] += 1
            facts = answer.get("meta_info", {})
            self._outputs.append(values.Output.read(prompt.tokens, self.scenario, facts))
            self.served.add((self.scenario, facts.get("dp_rank") or 0))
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
