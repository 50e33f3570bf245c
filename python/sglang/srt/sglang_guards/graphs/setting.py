"""The environment variable that the graph policy reads."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .policy import Wish

NAME = "SGLANG_GUARDS_DECODE_GRAPH"


def wish(environment: Mapping[str, str] = os.environ) -> Wish:
    value = environment.get(NAME, "").strip().lower() or "auto"
    try:
        return Wish(value)
    except ValueError:
        raise ValueError(f"{NAME} is {value!r}; use {', '.join(each.value for each in Wish)}") from None
