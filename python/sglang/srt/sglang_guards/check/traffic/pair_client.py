"""Sends each request to a prefill and a decode server at once, as SGLang's router does."""

import contextlib
import uuid
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import msgspec

from ...launch import slow_rooms
from ...launch.server.plan import Plan
from . import answers
from .client import Client, Stream
from .rounds import Prompt
from .transport import RequestFailed, in_background

_SECONDS_BETWEEN_ABORTS, _MOST_ABORTS = 0.5, 60


class Half(NamedTuple):
    """A request on one of the two servers."""

    client: Client
    name: str
    answer: Future[answers.MetaInfo]

    def gave_up(self) -> bool:
        """Waits for the answer."""
        return bool(self.answer.exception()) or self.answer.result().ending.startswith("abort")

    def end(self) -> None:
        """An abort can overtake its request. Like a router, this does not wait for good."""
        for _ in range(_MOST_ABORTS):
            if self.answer.done():
                return
            with contextlib.suppress(RequestFailed):
                self.client.cancel(self.name)
            wait([self.answer], _SECONDS_BETWEEN_ABORTS)


class Halves(NamedTuple):
    room: int
    prefill: Half
    decode: Half


class PairClient(Client):
    """It speaks for the checked server: a prompt's DP rank and the check's orders are that one's."""

    def __init__(
        self, checked: Plan, peer: Plan, api_key: str | None, timeout: float, to_peer: Client
    ) -> None:
        super().__init__(checked.url, api_key, timeout)
        self._is_prefill, self._to_peer = checked.setup.role == "prefill", to_peer
        # With no values to compare, the peer's steps would only take time.
        self.prefills_only = self._is_prefill and bool(checked.setup.simulated_gpu)
        alone = Client(checked.url, api_key, timeout)
        alone.administer_with(checked.admin_key or api_key)
        self._prefill, self._decode = (alone, to_peer) if self._is_prefill else (to_peer, alone)
        self._plans = (checked, peer) if self._is_prefill else (peer, checked)

    def is_ready(self) -> bool:
        return self._prefill.is_ready() and self._decode.is_ready()

    def server_info(self) -> answers.ServerInfo:
        """A request has to suit both servers."""
        ours, theirs = super().server_info(), self._to_peer.server_info()
        limits = {
            name: min(filter(None, (getattr(ours, name), getattr(theirs, name))), default=None)
            for name in ("max_req_input_len", "max_queued_requests")
        }
        grammars = ours.grammar_backend if theirs.has_grammars else "none"
        return msgspec.structs.replace(ours, grammar_backend=grammars, **limits)

    def generate(self, prompt: Prompt, name: str | None = None, **more: Any) -> answers.MetaInfo:
        return self.finish(self.begin(prompt, name))

    def begin(self, prompt: Prompt, name: str | None = None, is_slow: bool = False) -> Halves:
        prompts, meeting = self._route(prompt, is_slow)
        names = [name or uuid.uuid4().hex, uuid.uuid4().hex][:: 1 if self._is_prefill else -1]
        prefill, decode = (
            Half(client, its_name, in_background(partial(client.generate, each, its_name, **meeting)))
            for client, each, its_name in zip((self._prefill, self._decode), prompts, names, strict=True)
        )
        return Halves(meeting["bootstrap_room"], prefill, decode)

    def finish(self, halves: Halves) -> answers.MetaInfo:
        _, prefill, decode = halves
        wait([prefill.answer, decode.answer], return_when=FIRST_COMPLETED)
        # One half would wait for good if the other has given up.
        if prefill.answer.done() and prefill.gave_up():
            decode.end()
            return prefill.answer.result()
        if decode.gave_up():
            prefill.end()
            return decode.answer.result()
        checked = prefill if self._is_prefill else decode
        return msgspec.structs.replace(decode.answer.result(), dp_rank=checked.answer.result().dp_rank)

    def retract(self) -> None:
        self._decode.retract()

    def stream(self, prompt: Prompt, **more: Any) -> Stream:
        (to_prefill, to_decode), meeting = self._route(prompt)
        prefill = in_background(partial(self._prefill.generate, to_prefill, **meeting))
        stream = self._decode.stream(to_decode, **meeting)
        prefill.result()
        return stream

    def abort(self, stream: Stream) -> None:
        self._decode.abort(stream)

    def _route(self, prompt: Prompt, is_slow: bool = False) -> tuple[list[Prompt], dict[str, Any]]:
        sizes = [plan.layout.dp_ranks for plan in self._plans]
        ranks = [(prompt.dp_rank or 0) % size for size in sizes]
        # By default a decode server takes the room's remainder for the prefill server's DP rank.
        room = (uuid.uuid4().int >> 88 | slow_rooms.FIRST * is_slow) * sizes[0] + ranks[0]
        port = self._plans[0].args.count("--disaggregation-bootstrap-port")
        prompts = [
            replace(prompt, dp_rank=rank if size > 1 else None)
            for rank, size in zip(ranks, sizes, strict=True)
        ]
        return prompts, {"bootstrap_host": "127.0.0.1", "bootstrap_port": port, "bootstrap_room": room}
