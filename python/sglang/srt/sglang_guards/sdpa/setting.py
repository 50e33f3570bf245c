"""The environment variables that the SDPA policy reads."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .choice import CudnnPreference

NAME = "SGLANG_GUARDS_SDPA"
SHARE_PLANS = "SGLANG_GUARDS_SDPA_SHARE_PLANS"
_DETERMINISTIC = "SGLANG_ENABLE_DETERMINISTIC_INFERENCE"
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
    return _is_left_on(environment, SHARE_PLANS)


def validate(environment: Mapping[str, str] = os.environ) -> None:
    """Raises ValueError for a value that means nothing."""
    preference(environment)
    share_plans(environment)


def deterministic() -> bool:
    """SGLang sets this for its processes from `--enable-deterministic-inference`."""
    return _is_turned_on(os.environ, _DETERMINISTIC)


# `branch` puts SGLang's `envs` in place of each call that takes a variable's name, and leaves these out.
def _is_left_on(environment: Mapping[str, str], name: str) -> bool:
    value = environment.get(name, "").strip() or "1"
    if value not in ("0", "1"):
        raise ValueError(f"{name} is {value!r}; use 1 or 0")
    return value == "1"


def _is_turned_on(environment: Mapping[str, str], name: str) -> bool:
    return environment.get(name, "").lower() in ("1", "true", "yes", "y")
