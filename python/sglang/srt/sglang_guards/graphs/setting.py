"""The environment variable that the graph policy reads."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .policy import GraphSetting

NAME = "SGLANG_GUARDS_DECODE_GRAPH"


def read(environment: Mapping[str, str] = os.environ) -> GraphSetting:
    value = environment.get(NAME, "").strip().lower() or "auto"
    try:
        return GraphSetting(value)
    except ValueError:
        raise ValueError(
            f"{NAME} is {value!r}; use {', '.join(each.value for each in GraphSetting)}"
        ) from None
