"""Loads the plugin in every process that multiprocessing spawns from this one.

SGLang loads no plugins in its encoder workers, its weight cache daemons or, before 1.0.1, its extra tokenizer
workers. Hooking multiprocessing instead of each of them also covers the next such process.
"""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from typing import Any

from ..common.messages import warn_once


class _Loader:
    """Loads the plugin where it is unpickled."""

    def __init__(self, load: Callable[..., None]) -> None:
        self._load = load

    def __reduce__(self) -> tuple[Callable[..., _Loader], tuple[Any, ...]]:
        return _arrive, (self._load,)


def _arrive(load: Callable[..., None]) -> _Loader:
    try:
        load(in_worker=True)
    except Exception as error:  # As SGLang's loader does, carry on.
        warn_once(f"a worker process runs unpatched: {error!r}")
    return _Loader(load)


def follow(load: Callable[..., None]) -> None:
    process: Any = multiprocessing.current_process()
    # Each new Process copies this dictionary, and a child unpickles it before it imports its target.
    process._config["sglang_guards"] = _Loader(load)
