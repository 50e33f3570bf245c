"""Sends the scenarios to a server that is ready, whoever started it."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from http import HTTPStatus
from typing import Protocol, TypeVar

from ...launch.server.layout import Layout
from ...launch.step_override import StepOverride
from ..analysis import values
from ..progress import Progress
from ..report.record import Finding, Report
from . import scenarios
from .answers import MetaInfo, ServerInfo
from .client import Client, Prompt
from .transport import RequestFailed, in_background

_Result = TypeVar("_Result")
_LONGEST_CHUNK = 1 << 20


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

    def server_info(self) -> ServerInfo:
        return self._all([self._client.server_info])[0]

    def run(self, info: ServerInfo) -> None:
        layout = info.layout
        prefills = (info.disaggregation_mode, info.disaggregation_transfer_backend) != ("decode", "fake")
        self._client.decodes_only = not prefills
        server = scenarios.Traits(
            has_values=self._tolerance is not None,
            takes_images=prefills and self._all([self._client.takes_images])[0],
            prefills=prefills,
            chunk=_chunk(info),
            room=_room(info),
        )
        self._watcher.until_at_rest()
        for scenario in scenarios.for_layout(layout, server):
            if self._watcher.override_steps(scenario.override):
                self._play(scenario, layout)
        # Every DP rank has to answer this, so it shows that they are all still up.
        self.server_info()
        if self._tolerance is not None:
            judgement = values.judge(self._outputs, layout, self._tolerance)
            self._report.faults += judgement.faults
            self._report.unknowns += judgement.unknowns
            self._report.logprob_difference = judgement.largest_difference

    def _play(self, scenario: scenarios.Scenario, layout: Layout) -> None:
        self._watcher.begin(scenario.name)
        requests = sum(map(len, scenario.rounds))
        self._progress.stage(f"{scenario.name}: {requests} request{'s' * (requests > 1)}")
        self.scenario = scenario.name
        self._report.requests[scenario.name] = 0
        try:
            with self._decoding(scenario.meanwhile):
                for prompts in scenario.rounds:
                    self._send(prompts, layout)
        except RequestFailed as error:
            if not (scenario.optional and error.status == HTTPStatus.BAD_REQUEST):
                raise
            self._report.notes.append(f"The {scenario.name} scenario was not exercised: {error}")
            self._watcher.until_at_rest()
        else:
            self._watcher.until_at_rest()
            self._report.finished.append(scenario.name)

    @contextlib.contextmanager
    def _decoding(self, prompt: Prompt | None) -> Iterator[None]:
        """Has a request decode through the block, and then aborts it."""
        if prompt is None:
            yield
            return
        (stream,) = self._all([partial(self._client.stream, prompt)])
        yield
        if stream.ended.done():
            stream.ended.result()  # It may have ended with an error.
            self._report.notes.append(f"In {self.scenario}, the request to be aborted had already ended.")
        self._all([partial(self._client.abort, stream)])

    def _send(self, prompts: list[Prompt], layout: Layout) -> None:
        answers = self._all([partial(self._client.generate, prompt) for prompt in prompts])
        for prompt, facts in zip(prompts, answers, strict=True):
            self._report.requests[self.scenario] += 1
            if prompt.image:  # The chat API does not say who served it.
                self.served.add((self.scenario, prompt.dp_rank or 0))
            else:
                self._take(prompt, facts, layout)

    def _take(self, prompt: Prompt, facts: MetaInfo, layout: Layout) -> None:
        dp_rank = facts.dp_rank or 0
        logprobs = facts.output_token_logprobs or [], facts.output_top_logprobs or []
        self._outputs.append(output := values.Output.read(prompt.tokens, self.scenario, dp_rank, *logprobs))
        self.served.add((self.scenario, dp_rank))
        if facts.completion_tokens != prompt.new_tokens:
            ending = f"{facts.completion_tokens} ({facts.ending})"
            self._doubt("request", [], f"a request for {prompt.new_tokens} tokens ended with {ending}")
        elif prompt.dp_rank is not None and facts.dp_rank != prompt.dp_rank:
            message = f"a request for DP rank {prompt.dp_rank} was served by {facts.dp_rank}"
            self._doubt("not-reached", [], message)
        elif prompt.logprobs and len(output.candidates) < prompt.new_tokens:
            message = "logprobs were asked for and are missing, so values could not be compared"
            self._doubt("values", layout.ranks_of(dp_rank), message)

    def _doubt(self, kind: str, ranks: list[int], message: str) -> None:
        """Each doubt is told once, with the first scenario that raised it."""
        if same := next((each for each in self._report.unknowns if each.message == message), None):
            same.ranks = sorted({*same.ranks, *ranks})
        else:
            self._report.unknowns.append(Finding(kind, ranks, self.scenario, "", message))

    def _all(self, calls: list[Callable[[], _Result]]) -> list[_Result]:
        futures = [in_background(call) for call in calls]
        self._watcher.until(lambda: all(future.done() for future in futures))
        return [future.result() for future in futures]


def _room(info: ServerInfo) -> int:
    """How many tokens a request can have beside a short prompt."""
    return max(1, (info.max_req_input_len or 0) - 64)


def _chunk(info: ServerInfo) -> int | None:
    """The most tokens that a rank prefills at once, if a prompt may be longer."""
    size = info.chunked_prefill_size or 0
    return size if 0 < size < min(_room(info), _LONGEST_CHUNK) else None
