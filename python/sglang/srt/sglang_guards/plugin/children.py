"""Loads the plugin in every process that multiprocessing spawns from this one.

SGLang loads no plugins in its encoder workers, its weight cache daemons or, before 1.0.1, its extra tokenizer
workers. Hooking multiprocessing instead of each of them also covers the next such process.
"""

from __future__ import annotations

from collections.abc import Callable

from ..common.messages import warn_once
from . import loading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Loader:
    """Loads the plugin where it is unpickled."""

    def __reduce__(self) -> tuple[Callable[[], _Loader], tuple[()]]:
        return _arrive, ()


def _arrive() -> _Loader:
    try:
        loading.load(in_worker=True)
    except Exception as error:  # As SGLang's loader does, carry on.
        warn_once(f"a worker process runs unpatched: {error!r}")
    return _Loader()


def install(module: Any) -> None:
    # Each new Process copies this dictionary, and a child unpickles it before it imports its target.
    module.current_process()._config["sglang_guards"] = _Loader()
