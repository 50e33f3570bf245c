"""Loads the plugin in SGLang's Ray scheduler actors, with the launcher's settings."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from ..common import settings
from ..patches import selection


def load_first(start: Callable[..., None]) -> Callable[..., None]:
    # An actor has the environment of its Ray node, not the launcher's.
    environment = {
        name: value for name, value in os.environ.items() if name.lstrip("_").startswith("SGLANG_GUARDS_")
    }
    strict, strict_name = selection.read().strict, settings.STRICT

    # Ray sends this function by value. It must use no global of this package's, or a node without the
    # package could not even unpickle the actor.
    @functools.wraps(start)
    def load_and_start(self: Any, *args: Any, **kwargs: Any) -> None:
        import socket
        import sys

        os.environ.update(environment)
        where = f"the Ray actor on {socket.gethostname()}"
        try:
            from . import loading

            loading.load(in_worker=True)
        except SystemExit as fatal:
            # Ray would report only that a worker died.
            raise RuntimeError(f"{fatal}, in {where}") from None
        except Exception as error:
            problem = f"{where} runs unpatched: {error!r}; install sglang-guards on every Ray node"
            if strict:
                raise RuntimeError(f"sglang-guards: {problem} (fatal, as {strict_name} is set)") from None
            print(f"sglang-guards: WARNING: {problem}", file=sys.stderr, flush=True)
        start(self, *args, **kwargs)

    return load_and_start
