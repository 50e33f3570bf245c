"""The few HTTP calls that the check makes."""

import base64
import re
import struct
import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import requests

from ..analysis.values import CANDIDATES

# SGLang's mark, as in its own warmup, for a prompt whose cache is fetched from nowhere.
_NO_PREFILL_SERVER = "2.2.2.2"


class RequestFailed(Exception):
    """`status` is the HTTP status, or None if no answer came."""

    def __init__(self, message: str, status: int | None = None, timed_out: bool = False) -> None:
        super().__init__(message)
        self.status, self.timed_out = status, timed_out


@dataclass(frozen=True)
class Prompt:
    tokens: tuple[int, ...]
    dp_rank: int | None
    new_tokens: int
    logprobs: bool
    image: bool = False  # An image takes the place of the tokens.
    scored: bool = False  # It asks for the logprobs of its own tokens.


def _blank_image(side: int = 64) -> str:
    """A black PNG, as a URL. Checking a live server takes no imaging library."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes(side * (1 + 3 * side)))
    png = b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))
    return "data:image/png;base64," + base64.b64encode(png).decode()


def graph_modes(server_info: dict[str, Any]) -> dict[str, str]:
    """By phase. SGLang's own name for a piecewise decode graph is `breakable`."""
    phases = server_info.get("cuda_graph_config") or {}
    modes = {phase: facts["backend"] for phase, facts in phases.items() if "backend" in facts}
    ours = (server_info.get("internal_states") or [{}])[0].get("sglang_guards", {})
    return modes | ({"decode": ours["decode_graph"]} if "decode_graph" in ours else {})


class Client:
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self._address = url.rstrip("/")
        self.url = re.sub(r"//[^/]*@", "//", self._address)  # For messages: without a password.
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._timeout = timeout
        self.decodes_only = False

    def is_ready(self) -> bool:
        try:
            self._call("/health", timeout=2)
        except RequestFailed:
            return False
        return True

    def is_listening(self) -> bool:
        try:
            self._call("/model_info", timeout=2)
        except RequestFailed as error:
            # A proxy in front of a dead server answers 502.
            return error.timed_out or error.status not in (None, 502)
        return True

    def server_info(self) -> dict[str, Any]:
        return self._json("/server_info")

    def takes_images(self) -> bool:
        return bool(self._json("/model_info").get("has_image_understanding"))

    def generate(self, prompt: Prompt) -> dict[str, Any]:
        if not prompt.image:
            return self._json("/generate", self._body(prompt))
        content = [
            {"type": "image_url", "image_url": {"url": _blank_image()}},
            {"type": "text", "text": "Hi"},
        ]
        body = {"messages": [{"role": "user", "content": content}], "max_tokens": prompt.new_tokens}
        return self._json(
            "/v1/chat/completions",
            body | {"model": "default", "temperature": 0, "routed_dp_rank": prompt.dp_rank},
        )

    def stream(self, prompt: Prompt, name: str, on_token: Callable[[], None]) -> None:
        self._call("/generate", self._body(prompt) | {"rid": name, "stream": True}, on_data=on_token)

    def abort(self, name: str) -> None:
        self._call("/abort_request", {"rid": name})

    def _body(self, prompt: Prompt) -> dict[str, Any]:
        body = {
            "input_ids": prompt.tokens,
            "routed_dp_rank": prompt.dp_rank,
            # A hit in the prefix cache would shorten the prefill.
            "cache_salt": uuid.uuid4().hex,
            "sampling_params": {"max_new_tokens": prompt.new_tokens, "temperature": 0, "ignore_eos": True},
        }
        if self.decodes_only:
            body |= {"bootstrap_host": _NO_PREFILL_SERVER, "bootstrap_room": uuid.uuid4().int >> 66}
        if prompt.logprobs:
            body |= {"return_logprob": True, "top_logprobs_num": CANDIDATES}
        if prompt.scored:
            body |= {"return_logprob": True, "logprob_start_len": 0}
        return body

    def _json(self, path: str, body: Any = None) -> dict[str, Any]:
        answer = self._call(path, body)
        try:
            return dict(answer.json())
        except (ValueError, TypeError):
            raise RequestFailed(
                f"{self.url}{path} did not answer as SGLang does", answer.status_code
            ) from None

    def _call(
        self,
        path: str,
        body: Any = None,
        timeout: float | None = None,
        on_data: Callable[[], None] | None = None,
    ) -> requests.Response:
        timeout = timeout or self._timeout
        with requests.Session() as session:
            # A proxy is for the outside world.
            session.trust_env = not self.url.startswith(("http://127.", "http://localhost"))
            try:
                answer = session.request(
                    "GET" if body is None else "POST",
                    self._address + path,
                    json=body,
                    headers=self._headers,
                    timeout=timeout,
                    allow_redirects=False,
                    stream=on_data is not None,
                )
                if on_data and answer.status_code == 200:
                    for _ in answer.iter_content(None):
                        on_data()
                else:
                    answer.content  # noqa: B018 (reads it while the session is open)
            except requests.Timeout:
                raise RequestFailed(
                    f"{self.url}{path} gave no answer in {timeout:g} s", timed_out=True
                ) from None
            except requests.exceptions.SSLError as error:
                raise RequestFailed(f"{self.url} could not be reached over TLS: {error}") from None
            except requests.RequestException:
                raise RequestFailed(f"{self.url} refused or dropped the connection") from None
        if answer.status_code != 200:
            reason = " ".join(answer.text.split())[:300]
            raise RequestFailed(f"{path} answered {answer.status_code}: {reason}", answer.status_code)
        return answer
