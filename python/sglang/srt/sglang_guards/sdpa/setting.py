"""The settings that the SDPA policy reads."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .choice import CudnnPreference

NAME = "SGLANG_GUARDS_SDPA"
_DETERMINISTIC = "SGLANG_ENABLE_DETERMINISTIC_INFERENCE"
_PREFERENCES = {
    "auto": CudnnPreference.NOTHING,
    "cudnn": CudnnPreference.ONLY,
    "no-cudnn": CudnnPreference.NEVER,
}
_server_is_deterministic = False


def preference(environment: Mapping[str, str] = os.environ) -> CudnnPreference:
    value = environment.get(NAME, "").strip().lower() or "auto"
    if value not in _PREFERENCES:
        raise ValueError(f"{NAME} is {value!r}; use {', '.join(_PREFERENCES)}")
    return _PREFERENCES[value]


def validate(environment: Mapping[str, str] = os.environ) -> None:
    """Raises ValueError for a value that means nothing."""
    preference(environment)


def follow_server(deterministic_inference: bool) -> None:
    """Takes the flag from the server's arguments. A Ray actor does not get the launcher's environment."""
    global _server_is_deterministic
    _server_is_deterministic = deterministic_inference


def deterministic() -> bool:
    return _server_is_deterministic or _is_turned_on(os.environ, _DETERMINISTIC)


# `branch` puts SGLang's `envs` in place of each call that takes a variable's name, and leaves this out.
def _is_turned_on(environment: Mapping[str, str], name: str) -> bool:
    return environment.get(name, "").lower() in ("1", "true", "yes", "y")
