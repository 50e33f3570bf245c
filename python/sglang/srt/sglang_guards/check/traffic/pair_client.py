"""Sends each request to a prefill and a decode server at once, as SGLang's router does."""

import contextlib
import uuid
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from ...launch.server.plan import Plan
from . import answers
from .client import Client, Stream
from .rounds import Prompt
from .transport import RequestFailed, in_background

_SECONDS_BETWEEN_ABORTS = 0.5


class PairClient(Client):
    """It speaks for the checked server: a prompt's DP rank and the check's orders are that one's."""

    def __init__(
        self, checked: Plan, peer: Plan, api_key: str | None, timeout: float, to_peer: Client
    ) -> None:
        super().__init__(checked.url, api_key, timeout)
        self._is_prefill = checked.setup.role == "prefill"
        alone = Client(checked.url, api_key, timeout)
        self._prefill, self._decode = (alone, to_peer) if self._is_prefill else (to_peer, alone)
        self._plans = (checked, peer) if self._is_prefill else (peer, checked)

    def is_ready(self) -> bool:
        return self._prefill.is_ready() and self._decode.is_ready()

    def generate(self, prompt: Prompt, name: str | None = None, **more: Any) -> answers.MetaInfo:
        prompts, meeting = self._route(prompt)
        names = [name or uuid.uuid4().hex, uuid.uuid4().hex][:: 1 if self._is_prefill else -1]
        prefill, decode = (
            in_background(partial(client.generate, each, its_name, **meeting))
            for client, each, its_name in zip((self._prefill, self._decode), prompts, names, strict=True)
        )
        wait([prefill, decode], return_when=FIRST_COMPLETED)
        # One half would wait for good if the other has given up.
        if prefill.done() and _gave_up(prefill):
            _end(self._decode, names[1], decode)
            return prefill.result()
        wait([decode])
        if _gave_up(decode):
            _end(self._prefill, names[0], prefill)
            return decode.result()
        checked = prefill if self._is_prefill else decode
        return msgspec.structs.replace(decode.result(), dp_rank=checked.result().dp_rank)

    def stream(self, prompt: Prompt, **more: Any) -> Stream:
        (to_prefill, to_decode), meeting = self._route(prompt)
        prefill = in_background(partial(self._prefill.generate, to_prefill, **meeting))
        stream = self._decode.stream(to_decode, **meeting)
        prefill.result()
        return stream

    def abort(self, stream: Stream) -> None:
        self._decode.abort(stream)

    def _route(self, prompt: Prompt) -> tuple[list[Prompt], dict[str, Any]]:
        sizes = [plan.layout.dp_ranks for plan in self._plans]
        ranks = [(prompt.dp_rank or 0) % size for size in sizes]
        # By default a decode server takes the room's remainder for the prefill server's DP rank.
        room = (uuid.uuid4().int >> 76) * sizes[0] + ranks[0]
        port = self._plans[0].args.count("--disaggregation-bootstrap-port")
        prompts = [
            replace(prompt, dp_rank=rank if size > 1 else None)
            for rank, size in zip(ranks, sizes, strict=True)
        ]
        return prompts, {"bootstrap_host": "127.0.0.1", "bootstrap_port": port, "bootstrap_room": room}


def _gave_up(half: Future[answers.MetaInfo]) -> bool:
    return bool(half.exception()) or half.result().ending.startswith("abort")


def _end(client: Client, name: str, half: Future[answers.MetaInfo]) -> None:
    """An abort can overtake its request."""
    while not half.done():
        with contextlib.suppress(RequestFailed):
            client.cancel(name)
        wait([half], _SECONDS_BETWEEN_ABORTS)
