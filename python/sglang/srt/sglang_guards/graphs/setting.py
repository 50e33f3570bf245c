"""The environment variable that the graph policy reads."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from .policy import GraphSetting, KnownSwitch, Setting

NAME = "SGLANG_GUARDS_DECODE_GRAPH"


def read(environment: Mapping[str, str] = os.environ) -> Setting:
    value = environment.get(NAME, "").strip().lower() or "auto"
    if match := re.fullmatch(r"piecewise-(above|below):([0-9]{1,10})", value):
        return KnownSwitch("above" if match[1] == "above" else "below", int(match[2]))
    try:
        return GraphSetting(value)
    except ValueError:
        names = ", ".join(each.value for each in GraphSetting)
        raise ValueError(
            f"{NAME} is {value!r}; use {names}, piecewise-above:TOKENS or piecewise-below:TOKENS"
        ) from None
