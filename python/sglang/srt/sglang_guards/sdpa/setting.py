"""The environment variables that the SDPA policy reads."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .choice import CudnnPreference

NAME = "SGLANG_GUARDS_SDPA"
SHARE_PLANS = "SGLANG_GUARDS_SDPA_SHARE_PLANS"
_PREFERENCES = {
    "auto": CudnnPreference.NOTHING,
    "cudnn": CudnnPreference.ONLY,
    "no-cudnn": CudnnPreference.NEVER,
}


def preference(environment: Mapping[str, str] = os.environ) -> CudnnPreference:
    value = environment.get(NAME, "").strip().lower() or "auto"
    if value not in _PREFERENCES:
        raise ValueError(f"{NAME} is {value!r}; use {', '.join(_PREFERENCES)}")
    return _PREFERENCES[value]


def share_plans(environment: Mapping[str, str] = os.environ) -> bool:
    value = environment.get(SHARE_PLANS, "").strip() or "1"
    if value not in ("0", "1"):
        raise ValueError(f"{SHARE_PLANS} is {value!r}; use 1 or 0")
    return value == "1"


def validate(environment: Mapping[str, str] = os.environ) -> None:
    """Raises ValueError for a value that means nothing."""
    preference(environment)
    share_plans(environment)


def deterministic() -> bool:
    """SGLang sets this for its processes from `--enable-deterministic-inference`."""
    return os.environ.get("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", "").lower() in ("1", "true", "yes", "y")
