"""Sends the traffic to a server that is ready, whoever started it."""

import contextlib
import itertools
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Protocol, TypeVar

from ...launch.options import Options
from ...launch.server import swaps
from ...launch.step_override import HELD, Orders, StepOverride
from ..analysis import likeness, values
from ..progress import Progress
from ..report.record import Finding, Report
from . import at_random, chores, features, scenarios
from .answers import MetaInfo, ServerInfo
from .client import Client
from .rounds import Prompt, Round, within_queue
from .scenarios import Scenario
from .transport import RequestFailed, in_background

_Result = TypeVar("_Result")
REPLAY = "replay"
LENGTHS_SEARCH = "lengths-search"
_LEFT_OUT = (
    "The report's requests went without the adapters, releases or updates that this server cannot get."
)


class Watcher(Protocol):
    # Whether the ranks run the check's hooks, and so take its orders.
    gives_orders: bool

    def begin(self, scenario: str) -> None: ...

    def until(self, done: Callable[[], bool]) -> None: ...

    def until_held(self, names: dict[str, int], or_else: Callable[[], bool]) -> None:
        """Until each of these requests waits on its DP rank."""

    def until_at_rest(self) -> None: ...

    def changes_steps(self, override: StepOverride) -> bool:
        """False if that cannot be done here, or would change nothing."""


class Driver:
    def __init__(
        self,
        client: Client,
        watcher: Watcher,
        report: Report,
        progress: Progress,
        options: Options,
        switched_on: features.SwitchedOn = features.NOTHING,
    ) -> None:
        self._switched_on = switched_on
        self.scenario = "startup"
        self.served: set[tuple[str, int]] = set()  # (scenario, DP rank)
        self.history: list[Round] = []  # The last one may be under way.
        self.features: set[str] = set()  # Those that only an answer shows.
        self.outputs: list[values.Output] = []
        self._client, self._watcher, self._report, self._progress = client, watcher, report, progress
        self._options, self._has_values = options, options.mode != "sim"

    def connect(self) -> ServerInfo:
        self._info = watched(self._watcher, self._client.server_info)
        self._client.decodes_only = self._info.fakes_transfers
        return self._info

    def run(self, again: Callable[[], bool] = lambda: False) -> None:
        """`again` says whether the fixed scenarios have left a state to be reached."""
        info, layout = self._info, self._info.layout
        model = watched(self._watcher, self._client.model_info)
        server = scenarios.Traits(
            self._has_values,
            info.prefills and bool(model.has_image_understanding),
            info.prefills,
            info.chunk,
            info.room,
            info.page_size or 1,
            info.has_grammars,
            "prefill" in info.abilities.graphs,
            # A live server's cache is not the check's to evict.
            (info.max_total_num_tokens or 0)
            * bool(info.enable_hierarchical_cache and self._watcher.gives_orders),
            takes_audio=info.prefills and bool(model.has_audio_understanding),
            has_draft=info.abilities.has_draft,
        )
        self._watcher.until_at_rest()
        fixed = scenarios.for_layout(layout, server)
        self._play_those_that_apply(fixed)
        # Requests that are to arrive together can still miss each other, if SGLang hands orders on slowly.
        for scenario in [each for each in fixed if each.name in ("half-idle", "uneven", "no-graph")] * 2:
            if again():
                self._play(scenario)
        self._play_those_that_apply(features.scenarios(fixed, self._switched_on))
        seed = self._report.seed = self._options.seed
        drawn = features.at_random(at_random.rounds(seed, layout, server), seed, self._switched_on)
        self.play(at_random.SCENARIO, self._for_long_enough(drawn))
        # Last, as what these put into the cache's spare slots stays there.
        self._play_those_that_apply(scenarios.hostile(fixed) if self._has_values else [])
        # Every DP rank has to answer this, so it shows that they are all still up.
        self.connect()
        if self._has_values:
            self._judge_values()

    def sample(self) -> None:
        """Only the batches that measure the noise. Their prompts are the same for any layout."""
        fixed = scenarios.for_layout(self.connect().layout, scenarios.Traits(has_values=True))
        quiet = next(each for each in fixed if each.name == scenarios.NOISE)
        disturbed = [replace(each, override=StepOverride.OTHER_ROUNDING) for each in quiet.rounds]
        self._play_those_that_apply([quiet, Scenario(likeness.ROUNDING, disturbed)])

    def _play_those_that_apply(self, chosen: list[Scenario]) -> None:
        for scenario in chosen:
            if not (override := scenario.rounds[0].override) or self._watcher.changes_steps(override):
                self._play(scenario)

    def _for_long_enough(self, rounds: Iterator[Round]) -> Iterator[Round]:
        deadline = time.monotonic() + self._options.thorough
        yield from itertools.islice(rounds, at_random.USUAL_ROUNDS)
        yield from itertools.takewhile(lambda _: time.monotonic() < deadline, rounds)

    def _judge_values(self) -> None:
        report = self._report
        judgement = values.judge(self.outputs, self._info.layout, self._options.tolerance, scenarios.NOISE)
        report.faults += judgement.faults
        report.unknowns += judgement.unknowns
        report.logprob_difference, report.noise = judgement.largest_difference, judgement.noise
        report.tolerance = judgement.tolerance

    def play(self, name: str, rounds: Iterable[Round]) -> None:
        """For traffic of any kind, of which a server may refuse a part."""
        if name in self._options.left_out:
            return
        self._begin(name, "")
        for each in rounds:
            allowed = self._switched_on.allowed(each)
            if allowed != each and _LEFT_OUT not in self._report.notes:
                self._report.notes.append(_LEFT_OUT)
            self._send(allowed, strict=False)
            self._watcher.until_at_rest()
        self._report.finished.append(name)

    def act(self, name: str, send: Callable[[], int]) -> None:
        """For traffic that is no list of rounds, and so cannot be replayed. `send` counts its requests."""
        if name in self._options.left_out:
            return
        self._begin(name, "")
        earlier, self.history = self.history, []
        self._report.requests[name] += send()
        self._watcher.until_at_rest()
        self.history = earlier
        self._report.finished.append(name)

    def search_lengths(self, still_open: Callable[[], Sequence[int]]) -> None:
        """Runs eager steps at the lengths that `still_open` names, until it names no new ones."""
        tried: list[Sequence[int]] = []
        while (
            LENGTHS_SEARCH not in self._options.left_out
            and (lengths := still_open())
            and lengths not in tried
        ):
            if not tried:
                self._begin(LENGTHS_SEARCH, "")
            tried.append(lengths)
            self._send(scenarios.eager_steps(len(lengths), self._info.layout), lengths=lengths)
            self._watcher.until_at_rest()
        self._report.finished += [LENGTHS_SEARCH] * bool(tried)

    def _begin(self, name: str, detail: str) -> None:
        self._watcher.begin(name)
        self._progress.stage(name + detail)
        self.scenario = name
        self._report.requests.setdefault(name, 0)

    def _play(self, scenario: Scenario) -> None:
        if scenario.name in self._options.left_out:
            return
        requests = sum(len(each.prompts) for each in scenario.rounds)
        self._begin(scenario.name, f": {requests} request{'s' * (requests > 1)}")
        try:
            with self._decoding(scenario.meanwhile):
                for each in scenario.rounds:
                    self._send(each, beside=scenario.meanwhile)
                    if not scenario.meanwhile:
                        self._watcher.until_at_rest()
        except RequestFailed as error:
            if not (scenario.optional and error.status == HTTPStatus.BAD_REQUEST):
                raise
            self._report.notes.append(f"The {scenario.name} scenario was not exercised: {error}")
        else:
            self._report.finished += [scenario.name] * (scenario.name not in self._report.finished)

    @contextlib.contextmanager
    def _decoding(self, prompt: Prompt | None) -> Iterator[None]:
        """Has a request decode through the block, and then aborts it."""
        if prompt is None:
            yield
            return
        self.history.append(Round([replace(prompt, new_tokens=8)]))
        stream = watched(self._watcher, partial(self._client.stream, prompt))
        yield
        if stream.ended.done():
            stream.ended.result()  # It may have ended with an error.
            self._report.notes.append(f"In {self.scenario}, the request to be aborted had already ended.")
        watched(self._watcher, partial(self._client.abort, stream))
        self._watcher.until_at_rest()

    def _send(
        self, sent: Round, strict: bool = True, beside: Prompt | None = None, lengths: Sequence[int] = ()
    ) -> None:
        if self._client.prefills_only:
            sent = replace(sent, prompts=[replace(each, new_tokens=1) for each in sent.prompts])
        for part in within_queue(
            sent, self._info.max_queued_requests, self._watcher.gives_orders and not beside
        ):
            self._send_together(part, strict, beside, lengths)

    def _send_together(
        self, sent: Round, strict: bool, beside: Prompt | None, lengths: Sequence[int]
    ) -> None:
        self.history.append(_as_one_round(sent, beside) if beside else sent)
        if sent.after:
            done = watched(self._watcher, partial(chores.do, sent.after, self._client, self._info.model_path))
            self.features |= {*done.features}
            self._report.notes += done.notes
        is_timed = self._watcher.gives_orders and not beside
        names = {
            f"{HELD * (is_timed and not each.has_media)}{uuid.uuid4().hex}": each for each in sent.prompts
        }
        futures = [in_background(partial(self._client.generate, each, name)) for name, each in names.items()]
        if is_timed:
            held = {name: each for name, each in names.items() if name.startswith(HELD)}
            ranks = {name: each.dp_rank or 0 for name, each in held.items()}
            self._watcher.until_held(ranks, or_else=lambda: any(future.done() for future in futures))
            orders = Orders(
                override=sent.override.value,
                arrivals={name: each.arrives for name, each in held.items()},
                aborts={name: each.aborted for name, each in held.items() if each.aborted is not None},
                lengths=list(lengths),
            )
            watched(self._watcher, partial(self._client.give, orders))
        self._watcher.until(lambda: all(future.done() for future in futures))
        for prompt, future in zip(sent.prompts, futures, strict=True):
            try:
                self._take(prompt, future.result(), strict)
            except RequestFailed as error:
                # A token that the simulation made up does not fit a grammar.
                may_fail = prompt.aborted is not None or (prompt.has_grammar and not self._has_values)
                # A retracted request goes back into the queue, which may be full by then.
                may_fail |= StepOverride.RETRACT in sent.override and bool(self._info.max_queued_requests)
                if strict or not (error.status == HTTPStatus.BAD_REQUEST or (may_fail and error.status)):
                    raise

    def _take(self, prompt: Prompt, facts: MetaInfo, strict: bool) -> None:
        self._report.requests[self.scenario] += 1
        dp_rank = (prompt.dp_rank if prompt.has_media else facts.dp_rank) or 0  # The chat API does not say.
        self.served.add((self.scenario, dp_rank))
        if facts.cached_tokens_details and facts.cached_tokens_details.host:
            self.features.add(swaps.HOST_CACHE)
        # A grammar ends a request when it sees fit.
        if prompt.has_media or prompt.aborted is not None or prompt.has_grammar:
            return
        logprobs = facts.output_token_logprobs or [], facts.output_top_logprobs or []
        output = values.Output.read(prompt.tokens, self.scenario, dp_rank, *logprobs)
        self.outputs += [output] * (not prompt.sampling and prompt.adapter is None)
        if facts.completion_tokens != prompt.new_tokens:
            ending = f"{facts.completion_tokens} ({facts.ending})"
            self._doubt("request", [], f"a request for {prompt.new_tokens} tokens ended with {ending}")
        elif prompt.dp_rank is not None and facts.dp_rank != prompt.dp_rank:
            message = f"a request for DP rank {prompt.dp_rank} was served by {facts.dp_rank}"
            self._doubt("not-reached", [], message)
        elif strict and prompt.logprobs and len(output.candidates) < prompt.new_tokens:
            message = "logprobs were asked for and are missing, so values could not be compared"
            self._doubt("values", self._info.layout.ranks_of(dp_rank), message)

    def _doubt(self, kind: str, ranks: list[int], message: str) -> None:
        """Each doubt is told once, with the first scenario that raised it."""
        if same := next((each for each in self._report.unknowns if each.message == message), None):
            same.ranks = sorted({*same.ranks, *ranks})
        else:
            self._report.unknowns.append(Finding(kind, ranks, self.scenario, "", message))


def watched(watcher: Watcher, call: Callable[[], _Result]) -> _Result:
    """A server that fails meanwhile would never answer the call."""
    future = in_background(call)
    watcher.until(future.done)
    return future.result()


def _as_one_round(sent: Round, decoding: Prompt) -> Round:
    """What a stream and the requests beside it amount to, for a replay."""
    return Round(
        [replace(decoding, new_tokens=16, aborted=8), *(replace(each, arrives=3) for each in sent.prompts)]
    )
