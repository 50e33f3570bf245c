"""Makes every DP-attention rank idle through a peer's prefill and decode before the server is ready."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import logging
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import requests
from sglang.srt.arg_groups.serving_hook import ssl_verify_of
from sglang.srt.disaggregation.utils import FAKE_BOOTSTRAP_HOST
from sglang.srt.environ import envs
from sglang.srt.runtime_context import get_disagg, get_observability, get_parallel, get_serving
from sglang.srt.utils import kill_process_tree

logger = logging.getLogger(__name__)

# A lone request on rank 0 idles all the others, and one on rank 1 then idles rank 0.
_BUSY_RANKS = (0, 1)
# Token ids need no tokenizer. An odd count also gets padded under attention TP.
_PROMPT = list(range(10, 19))
# Requests must be decoding at the same time. Those that end too soon for that are sent again, longer.
_JOINT_TOKENS = (8, 16, 64)
_LISTEN_WAIT_S = 120

_Post = Callable[[int, int, bool], requests.Response]
"""Sends a request to a DP rank, for a number of tokens, streamed or not."""


class _Refused(Exception):
    """The server does not take the warmup's request, which says nothing of its idle ranks."""


def warm_up_idle_ranks(server_args: Any) -> bool:
    """Returns whether startup may go on. A failure ends the server, as one in SGLang's own warmup does."""
    # A tensor dump is meant to hold its one request only.
    if get_parallel().attn_dp_size < 2 or get_observability().debug_tensor_dump_input_file:
        return True
    if envs.SGLANG_RUST_SERVER.get():
        logger.warning("sglang-guards: the Rust server gets no idle warmup")
        return True
    try:
        with _is_the_first_worker() as is_first:
            if is_first:
                _send_requests(server_args)
    except _Refused as refusal:
        logger.warning("sglang-guards: no idle warmup: %s", refusal)
    except requests.RequestException as error:
        logger.error("sglang-guards: initialization failed in the idle warmup: %s", error)
        kill_process_tree(os.getpid())
        return False
    except Exception as error:  # The warmup's own fault, which says nothing of the server.
        logger.warning("sglang-guards: no idle warmup: %r", error)
    return True


def _send_requests(server_args: Any) -> None:
    url = server_args.url()
    key = get_serving().api_key
    options = {
        "headers": {"Authorization": f"Bearer {key}"} if key else {},
        "verify": ssl_verify_of(server_args),
    }
    model_info = _wait_for_model_info(url, options)
    if model_info is None:
        return  # SGLang's own warmup reports a server that does not listen.
    generates = model_info["is_generation"]
    disaggregated = get_disagg().disaggregation_mode != "null"
    timeout = envs.SGLANG_WARMUP_TIMEOUT.get()
    if timeout <= 0:
        timeout = 1800 if disaggregated else 600

    rooms = itertools.count()

    def post(rank: int, tokens: int, stream: bool = False) -> requests.Response:
        body: dict[str, Any] = {"input_ids": _PROMPT, "routed_dp_rank": rank}
        if generates:
            sampling = {"temperature": 0, "max_new_tokens": tokens, "ignore_eos": True}
            body |= {"sampling_params": sampling, "stream": stream}
        if disaggregated:
            body |= {"bootstrap_host": FAKE_BOOTSTRAP_HOST, "bootstrap_room": next(rooms)}
        route = "/generate" if generates else "/encode"
        reply = requests.post(url + route, json=body, timeout=timeout, stream=stream, **options)
        # Some models take no plain prompt. A rank that dies gives no answer, and ends the server by itself.
        if not reply.ok:
            raise _Refused(f"HTTP {reply.status_code}: {reply.text[:200]}")
        return reply

    served_by = {post(rank, 3).json().get("meta_info", {}).get("dp_rank") for rank in _BUSY_RANKS}
    dp_size = get_parallel().attn_dp_size
    if len(served_by - {None}) < 2:
        logger.warning("sglang-guards: idle warmup could not confirm that its requests ran on two DP ranks")
        return
    logger.info("sglang-guards: idle warmup done: all %d DP ranks have idled", dp_size)
    if dp_size > 2 and generates and get_disagg().disaggregation_mode != "prefill":
        _pad_idle_ranks(post, dp_size)


def _pad_idle_ranks(post: _Post, dp_size: int) -> None:
    """SGLang pads an idle rank only while at least half of the ranks decode, so they take turns at that."""
    busy = math.ceil(dp_size / 2)
    for first_idle in range(0, dp_size, dp_size - busy):
        ranks = [(first_idle - 1 - offset) % dp_size for offset in range(busy)]
        if not any(_decode_together(post, ranks, tokens) for tokens in _JOINT_TOKENS):
            logger.warning("sglang-guards: idle warmup could not confirm a padded idle step")
            return
    logger.info("sglang-guards: idle warmup done: all %d DP ranks have idled beside half of them", dp_size)


def _decode_together(post: _Post, ranks: list[int], tokens: int) -> bool:
    """Whether each request still had a step ahead once all had their first token."""

    def arrivals(rank: int) -> list[float]:
        with post(rank, tokens, True) as reply:
            lines = reply.iter_lines(chunk_size=None)
            return [time.monotonic() for line in lines if line.startswith(b"data: {")]

    with ThreadPoolExecutor(len(ranks)) as pool:
        streams = list(pool.map(arrivals, ranks))
    if min(map(len, streams)) < 3:
        return False
    # A stream's last step may have been under way before the slowest began, so it does not count.
    return max(times[0] for times in streams) < min(times[-2] for times in streams)


def _wait_for_model_info(url: str, options: dict[str, Any]) -> Any:
    deadline = time.monotonic() + _LISTEN_WAIT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(requests.RequestException):
            reply = requests.get(url + "/model_info", timeout=5, **options)
            if reply.ok:
                return reply.json()
        time.sleep(0.2)
    return None


@contextlib.contextmanager
def _is_the_first_worker() -> Iterator[bool]:
    """Each tokenizer worker warms up, and they share the ranks. The others only wait for the first."""
    if get_serving().tokenizer_worker_num < 2:
        yield True
        return
    path = Path(tempfile.gettempdir(), f"sglang-idle-warmup-{os.getuid()}-{get_serving().port}.lock")
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # The first removes the file when it is done.
        is_first = os.fstat(lock.fileno()).st_nlink > 0
        try:
            yield is_first
        finally:
            if is_first:
                path.unlink(missing_ok=True)
