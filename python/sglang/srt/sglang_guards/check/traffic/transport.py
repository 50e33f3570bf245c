"""HTTP with a limit on each answer's time and size, whatever the server does."""

import base64
import re
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

import requests

from ...common.text import printable, without_secrets

_Result = TypeVar("_Result")
_MOST_MEGABYTES = 64
_QUOTED_CHARACTERS = 300
_LOGIN = re.compile(r"(?<=//)([^/]*)@")


class RequestFailed(Exception):
    """`status` is the HTTP status, or None if no answer came."""

    def __init__(self, message: str, status: int | None = None, timed_out: bool = False) -> None:
        super().__init__(message)
        self.status, self.timed_out = status, timed_out


def in_background(call: Callable[[], _Result]) -> futures.Future[_Result]:
    """Unlike a pool's, this thread does not keep the program alive over a request that is never answered."""
    future: futures.Future[_Result] = futures.Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Transport:
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self._address = url.rstrip("/")
        self.url = _LOGIN.sub("", self._address)  # For messages: without a password.
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._timeout = timeout
        # As they are sent, which is how a server would repeat them.
        self._secrets = [api_key or ""]
        for login in map(unquote, _LOGIN.findall(url)):
            sent = base64.b64encode(login.encode("latin-1", "replace")).decode()
            self._secrets += [sent, login.partition(":")[2]]

    def call(self, path: str, body: Any = None, timeout: float | None = None) -> bytes:
        hang_up = threading.Event()
        answer = in_background(partial(b"".join, self._chunks(path, body, hang_up)))
        return self.wait(path, [answer], hang_up, timeout)

    def events(self, path: str, body: Any, hang_up: threading.Event) -> Iterator[bytes]:
        """The data of each server-sent event. It blocks, so it is for a thread that `wait` watches."""
        pending = bytearray()
        for chunk in self._chunks(path, body, hang_up, promptly=True):
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                events = (bytes(line[len("data:") :].strip()) for line in lines if line.startswith(b"data:"))
                yield from (data for data in events if data != b"[DONE]")

    def wait(
        self,
        path: str,
        any_of: list[futures.Future[_Result]],
        hang_up: threading.Event,
        timeout: float | None = None,
    ) -> _Result:
        """A socket's own time-out starts anew with each byte, so the clock is kept here."""
        timeout = timeout or self._timeout
        done, _ = futures.wait(any_of, timeout, futures.FIRST_COMPLETED)
        if not done:
            hang_up.set()
            raise RequestFailed(f"{self.url}{path} gave no answer in {timeout:g} s", timed_out=True)
        return done.pop().result()

    def quote(self, text: str) -> str:
        """A server's words, fit for a message. Cutting them comes last, or half of a key might be left."""
        searched = printable(text[: 1 << 16])
        return " ".join(without_secrets(searched, self._secrets).split())[:_QUOTED_CHARACTERS]

    def _chunks(
        self, path: str, body: Any, hang_up: threading.Event, promptly: bool = False
    ) -> Iterator[bytes]:
        with requests.Session() as session:
            # A proxy is for the outside world.
            session.trust_env = not self.url.startswith(("http://127.", "http://localhost"))
            try:
                with session.request(
                    "GET" if body is None else "POST",
                    self._address + path,
                    json=body,
                    headers=self._headers,
                    # This only frees the thread, after `wait` has given up.
                    timeout=2 * self._timeout + 1,
                    stream=True,
                    hooks={"response": _stay},
                ) as answer:
                    chunks = self._body(path, answer, hang_up, promptly)
                    if answer.status_code != 200:
                        reason = self.quote(b"".join(chunks).decode(errors="replace"))
                        raise RequestFailed(
                            f"{path} answered {answer.status_code}: {reason}", answer.status_code
                        )
                    yield from chunks
            except requests.exceptions.SSLError as error:
                raise RequestFailed(f"{self.url} could not be reached over TLS: {error}") from None
            except requests.RequestException:
                raise RequestFailed(f"{self.url} refused or dropped the connection") from None

    def _body(
        self, path: str, answer: requests.Response, hang_up: threading.Event, promptly: bool
    ) -> Iterator[bytes]:
        size = 0
        # Unless the answer comes in chunks, a read waits for as many bytes as it asks for.
        for chunk in answer.iter_content(1 if promptly and not answer.raw.chunked else 1 << 16):
            if hang_up.is_set():
                return
            if (size := size + len(chunk)) > _MOST_MEGABYTES << 20:
                raise RequestFailed(f"{self.url}{path} answered with more than {_MOST_MEGABYTES} MB")
            yield chunk


def _stay(answer: requests.Response, **_: object) -> None:
    """Follows no redirect. With `allow_redirects=False`, `requests` would still read its whole body."""
    answer.headers.pop("location", None)
