"""The environment variables that the SDPA policy reads."""

from __future__ import annotations

import os

from .sdpa_choice import Wish

NAME = "SGLANG_GUARDS_SDPA"
SHARE_PLANS = "SGLANG_GUARDS_SDPA_SHARE_PLANS"
_WISHES = {"auto": Wish.NOTHING, "cudnn": Wish.ONLY, "no-cudnn": Wish.NEVER}


def wish() -> Wish:
    value = os.environ.get(NAME, "").strip().lower() or "auto"
    if value not in _WISHES:
        raise ValueError(f"{NAME} is {value!r}; use {', '.join(_WISHES)}")
    return _WISHES[value]


def share_plans() -> bool:
    value = os.environ.get(SHARE_PLANS, "").strip() or "1"
    if value not in ("0", "1"):
        raise ValueError(f"{SHARE_PLANS} is {value!r}; use 1 or 0")
    return value == "1"


def validate() -> None:
    """Raises ValueError for a value that means nothing."""
    wish()
    share_plans()


def deterministic() -> bool:
    """SGLang sets this for its processes from `--enable-deterministic-inference`."""
    return os.environ.get("SGLANG_ENABLE_DETERMINISTIC_INFERENCE", "").lower() in ("1", "true", "yes", "y")
