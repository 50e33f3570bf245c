"""Lets many ranks run on a few cores: no spinning, no needless waiting and nothing loaded twice."""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

from ...common.imports import after_import
from ...inventory import hooked
from ...trace import hooking
from . import one_gloo_thread

_NAP_SECONDS, _LONGEST_NAP_SECONDS = 0.004, 0.1
# A server that waits for its peer would take the cores from it, so naps grow with the wait.
_SHARE_OF_THE_WAIT = 0.02
_last_batch = time.monotonic()


def install() -> None:
    _share_tokenizers()
    _skip_collections()
    one_gloo_thread.install()
    nap_when_polling()
    hooking.wrap(hooked.RUN_BATCH, _note_batch)
    hooking.wrap(hooked.WARM_UP, _warm_up_at_once)
    # A thread that is woken then waits its turn. Gloo's would take the core from the thread that holds its
    # lock, and spin.
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _warm_up_at_once(warm_up: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """SGLang sleeps for a second before it first asks whether it is listening."""
    pauses = iter([0.1])
    hasty = SimpleNamespace(**vars(time) | {"sleep": lambda seconds: time.sleep(next(pauses, seconds))})
    with mock.patch.object(sys.modules[warm_up.__module__], "time", hasty, create=True):
        return warm_up(*args, **kwargs)


def _share_tokenizers() -> None:
    """Each rank loads the same tokenizer up to six times, at a second apiece."""
    loaded = {}

    def load_once(load: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        key = str(path), bool(kwargs.get("trust_remote_code")), kwargs.get("tokenizer_mode", "auto")
        if key not in loaded:
            loaded[key] = load(path, *args, **kwargs)
        return loaded[key]

    hooking.wrap(hooked.GET_TOKENIZER, load_once)


def _skip_collections() -> None:
    """SGLang collects garbage around each graph and at its start, which takes seconds."""
    gc.collect = lambda generation=2: 0
    # Counting the objects takes as long.
    gc.get_objects = lambda generation=None: []
    gc.get_freeze_count = lambda: 0


def _note_batch(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    global _last_batch
    try:
        return run(*args, **kwargs)
    finally:
        _last_batch = time.monotonic()


def nap_when_polling() -> None:
    """SGLang polls its sockets in a tight loop, which takes a whole core from ranks that share a few."""

    def slow_down(module: Any) -> None:
        receive = module.Socket.recv

        def receive_or_nap(socket: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return receive(socket, *args, **kwargs)
            except module.zmq.Again:
                waited = time.monotonic() - _last_batch
                time.sleep(min(max(_NAP_SECONDS, _SHARE_OF_THE_WAIT * waited), _LONGEST_NAP_SECONDS))
                raise

        module.Socket.recv = receive_or_nap

    after_import("zmq.sugar.socket", slow_down)
