"""The few HTTP calls that the check makes."""

import json
import threading
import uuid
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from ...launch import step_override
from ..analysis.values import CANDIDATES
from . import answers, media
from .rounds import Prompt
from .transport import RequestFailed, Transport, in_background

_Answer = TypeVar("_Answer")
# SGLang's mark, as in its own warmup, for a prompt whose cache is fetched from nowhere.
_NO_PREFILL_SERVER = "2.2.2.2"
_SOME_TOKEN = 10


@dataclass
class Stream:
    """A request that is decoding."""

    name: str
    ended: Future[None]
    aborted: threading.Event
    hang_up: threading.Event


class Client:
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self._transport = self._admin = Transport(url, api_key, timeout)
        self._with_key = partial(Transport, url, timeout=timeout)
        self.url = self._transport.url
        self.decodes_only = self.prefills_only = False
        self._shared_salt = uuid.uuid4().hex

    def administer_with(self, key: str | None) -> None:
        """A server that has an admin key takes no other for aborts, releases and updates."""
        self._admin = self._with_key(key)

    def is_ready(self) -> bool:
        try:
            self._transport.call("/health", timeout=2)
        except RequestFailed:
            return False
        return True

    def is_listening(self) -> bool:
        try:
            self._transport.call("/model_info", timeout=2)
        except RequestFailed as error:
            # A proxy in front of a dead server answers 502.
            return error.timed_out or error.status not in (None, 502)
        return True

    def server_info(self) -> answers.ServerInfo:
        return self._ask("/server_info", answers.ServerInfo)

    def model_info(self) -> answers.ModelInfo:
        return self._ask("/model_info", answers.ModelInfo)

    def give(self, orders: step_override.Orders) -> None:
        self.control("/abort_request", {"rid": step_override.ORDERS + json.dumps(orders)})

    def control(self, path: str, body: Any) -> None:
        self._admin.call(path, body)

    def cancel(self, name: str) -> None:
        self.control("/abort_request", {"rid": name})

    def retract(self) -> None:
        """As before new weights: the server drops what it is decoding, to prefill it again."""
        self.cancel(step_override.RETRACT_ALL)

    def generate(self, prompt: Prompt, name: str | None = None, **more: Any) -> answers.MetaInfo:
        if not prompt.has_media:
            body = self._body(prompt) | {"rid": name} | more
            return self._ask("/generate", answers.Generation, body).meta_info
        content = media.content(prompt)
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": prompt.new_tokens}
        body |= {"model": "default", "temperature": 0, "routed_dp_rank": prompt.dp_rank} | more
        self._ask("/v1/chat/completions", answers.ChatCompletion, body)
        return answers.MetaInfo()  # The chat API says none of this.

    def generate_alike(self, names: list[str], length: int, new_tokens: int, dp_rank: int | None) -> None:
        """One call for a request of each name, as there may be thousands."""
        body = self._body(Prompt((_SOME_TOKEN,) * length, dp_rank, new_tokens, logprobs=False))
        self._transport.call(
            "/generate", body | {"input_ids": [body["input_ids"]] * len(names), "rid": names}
        )

    def stream(self, prompt: Prompt, **more: Any) -> Stream:
        """Returns with the first token."""
        name, aborted, hang_up = uuid.uuid4().hex, threading.Event(), threading.Event()
        body = self._body(prompt) | {"rid": name, "stream": True} | more
        started = Future[None]()
        ended = in_background(partial(self._follow, body, started, aborted, hang_up))
        self._transport.wait("/generate", [started, ended], hang_up)
        return Stream(name, ended, aborted, hang_up)

    def abort(self, stream: Stream) -> None:
        """Returns once the stream has ended."""
        stream.aborted.set()
        try:
            self.cancel(stream.name)
        except RequestFailed as error:
            stream.hang_up.set()
            # Only the admin key opens this, if the server has one. SGLang aborts a closed stream too.
            if error.status not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise
        self._transport.wait("/generate", [stream.ended], stream.hang_up)

    def _follow(
        self, body: Any, started: Future[None], aborted: threading.Event, hang_up: threading.Event
    ) -> None:
        for data in self._transport.events("/generate", body, hang_up):
            if problem := self._read("/generate", answers.StreamEvent, data).problem:
                if aborted.is_set() and "abort" in problem.lower():
                    return
                raise RequestFailed(f"/generate streamed an error: {self._transport.quote(problem)}", 200)
            if not started.done():
                started.set_result(None)
        if not started.done():
            raise RequestFailed("/generate ended a stream without a token", 200)

    def _body(self, prompt: Prompt) -> dict[str, Any]:
        body = {
            "input_ids": prompt.tokens,
            "routed_dp_rank": prompt.dp_rank,
            # A hit in the prefix cache would shorten the prefill.
            "cache_salt": self._shared_salt if prompt.shares_prefix else uuid.uuid4().hex,
            "sampling_params": {"max_new_tokens": prompt.new_tokens, "temperature": 0, "ignore_eos": True}
            | prompt.sampling,
        }
        if self.decodes_only:
            body |= {"bootstrap_host": _NO_PREFILL_SERVER, "bootstrap_room": uuid.uuid4().int >> 66}
        if prompt.adapter is not None:
            body["lora_path"] = prompt.adapter
        if prompt.logprobs:
            body |= {"return_logprob": True, "top_logprobs_num": CANDIDATES}
        if prompt.scored:
            body |= {"return_logprob": True, "logprob_start_len": 0}
        return body

    def _ask(self, path: str, kind: type[_Answer], body: Any = None) -> _Answer:
        return self._read(path, kind, self._transport.call(path, body))

    def _read(self, path: str, kind: type[_Answer], data: bytes) -> _Answer:
        try:
            return answers.read(data, kind)
        except answers.Unexpected as error:
            reason = self._transport.quote(str(error))
            raise RequestFailed(f"{self.url}{path} did not answer as SGLang does: {reason}", 200) from None
